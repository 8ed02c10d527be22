import os

from hypothesis import HealthCheck, settings

# No test may look for a real login, or let a library phone home.
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy-default-key-id",
    AWS_SECRET_ACCESS_KEY="dummy-default-secret",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)
os.environ.update(ORT_DISABLE_TELEMETRY="1", MLFLOW_DISABLE_TELEMETRY="true")

settings.register_profile(
    "plboost",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=HealthCheck,
)
settings.load_profile("plboost")
