import os

# No test finds a real login, and no search for one gets as far as a cloud's metadata service.
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy-default-key-id",
    AWS_SECRET_ACCESS_KEY="dummy-default-secret",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)
