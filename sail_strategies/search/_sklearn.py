"""Every private scikit-learn name that the searches rely on, so that an upgrade touches one file."""
# ruff: noqa: F401

from sklearn.model_selection._search import BaseSearchCV
from sklearn.model_selection._search import _yield_masked_array_for_each_param as masked_param_columns
from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.metaestimators import _safe_split as take_kernel_rows
from sklearn.utils.validation import _check_method_params as take_row_params
from sklearn.utils.validation import _num_samples as count_rows
