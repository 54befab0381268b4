from . import feature_cache as feature_cache
