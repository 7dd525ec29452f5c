"""What a run tells the outside while it trains: MLflow and the progress bar."""

import os

# MLflow reads this when it is imported. Nothing is sent anywhere that the user did not name.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
