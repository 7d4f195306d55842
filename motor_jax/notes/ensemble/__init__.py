"""The default classifier: a calibrated sum of models of words and of a frozen BERT."""
