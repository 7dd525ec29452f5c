uri: null # MLFLOW_TRACKING_URI, else mlflow.db and mlruns/ in the current folder
experiment: foxhunt
run_name: null # the model's and the data's names
