_target_: foxhunt_lit.BarFiles
path: null # a file, folder or glob; null is the sample series, NASDAQ daily bars
symbol: null # one or a list; null is all of them
timezone: UTC # of times that carry none
time_format: null # such as "%d/%m/%Y %H:%M"; ISO and epoch times need none
columns: {} # such as {close: Last}
extra_features: [] # your own columns, taken as known at the bar's close
resample: null # such as 5min
bad_rows: refuse # or drop
