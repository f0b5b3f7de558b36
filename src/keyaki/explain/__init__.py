"""Why a model predicts what it does: SHAP values, permutation importance and partial dependence."""
