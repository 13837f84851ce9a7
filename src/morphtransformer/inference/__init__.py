"""The saved model: loading, predicting, evaluating, explaining and exporting."""
