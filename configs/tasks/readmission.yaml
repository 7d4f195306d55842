# From each discharge alive to the next admission, planned or not.
codes: [HOSPITAL_ADMISSION*, ADMISSION, ADMISSION/*, INPATIENT_ADMISSION*]
recurs: true
labels:
  at: discharge
  min_history_days: 0
