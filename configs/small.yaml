# motor prepare DATA CORPUS && motor pretrain CORPUS RUN
# The default: minutes on two cores, for thousands of subjects. Its sizes follow the size of the data.
# It changes no setting. docs/settings.md has its values, and docs/results.md its results.
