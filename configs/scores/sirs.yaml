# The criteria of the systemic inflammatory response syndrome (Bone and others, Chest 1992). Two or more meet it.
# Temperature is in °C, PaCO2 in mmHg, and white cells in thousands a microlitre. Band forms are left out.
variables:
  temperature: [Temp, ICU/Temp, LOINC/8310-5]
  heart rate: [HR, ICU/HR, LOINC/8867-4]
  respiratory rate: [Resp, RespRate, ICU/Resp, ICU/RespRate, LOINC/9279-1]
  PaCO2: [PaCO2, ICU/PaCO2, LOINC/2019-8]
  white cells: [WBC, ICU/WBC, LOINC/6690-2, LOINC/26464-8]
within_days: 24h
cutoffs: [2]
points:
  - {temperature > 38: 1, temperature < 36: 1}
  - {heart rate > 90: 1}
  - {respiratory rate > 20: 1, PaCO2 < 32: 1}
  - {white cells > 12: 1, white cells < 4: 1}
