count: 4
mode: expanding # or rolling
# Sizes are bars, or durations such as 90d.
train: null # all that comes before the first validation period
validation: null # 10% of the bars
test: null # 40% of the bars, shared between the folds
gap: 10
test_start: null # a date; with `test` as well, new bars add folds and move none
