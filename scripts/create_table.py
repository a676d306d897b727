"""Create the template's table, under the name in env.json, on an emulator on this machine."""

import argparse
import sys

from botocore.exceptions import BotoCoreError, ClientError

from scripts import template
from scripts.local_aws import LocalAws


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("endpoint", help="such as http://127.0.0.1:5000")
    endpoint = parser.parse_args().endpoint
    table = template.local_variables()["ROTA_TABLE"]
    try:
        LocalAws(endpoint).create_table(table)
    except ValueError as error:
        parser.error(str(error))
    except BotoCoreError as error:
        sys.exit(f"{error}. Is `make emulator` running?")
    except ClientError as error:
        if error.response["Error"]["Code"] != "ResourceInUseException":
            sys.exit(str(error))
        print(f"The table {table} already exists at {endpoint}.")
    else:
        print(f"Created the table {table} at {endpoint}.")


if __name__ == "__main__":
    main()
