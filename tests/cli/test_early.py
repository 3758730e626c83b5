import subprocess
import sys

import pytest

from tests import samples

WITHOUT_TENSORFLOW = (
    "import sys; sys.modules['tensorflow'] = None\nfrom mldg_cli.__main__ import main; main()"
)
ROLES = ["--label_column=outcome", "--domain_column=site"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--dataset=absent.csv"], "'absent.csv' was not found"),
        (["train", "--dataset=t.csv", ROLES[1], "--label_column=y"], "has no column 'y'"),
        (["compare", "--dataset=t.csv", *ROLES, "--drop_columns=a,z"], "has no column 'z'"),
        (["evaluate", "--model=absent"], "not a saved_model folder"),
    ],
)
def test_a_slip_is_reported_without_tensorflow(tmp_path, arguments, message):
    samples.table().to_csv(tmp_path / "t.csv", index=False)
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, *arguments]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=tmp_path, env=samples.environment()
    )
    assert done.returncode == 1
    assert message in done.stderr
