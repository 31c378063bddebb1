import os
import subprocess
from contextlib import ExitStack

import jsonschema
import pytest
import yaml
from troubles import running

import peakscale

DEFINITION = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskjob.yaml"


@pytest.fixture
def manifest(deploy):
    return yaml.safe_load((deploy / "kubernetes/daskjob.yaml").read_text())


def strict(schema):
    """As the API server reads it: no unknown fields, and some strings may be numbers."""
    schema = dict(schema)
    if schema.get("format") == "int-or-string" or schema.get("x-kubernetes-int-or-string"):
        return {"type": ["integer", "string"]}
    if "properties" in schema:
        schema["properties"] = {name: strict(member) for name, member in schema["properties"].items()}
        schema["additionalProperties"] = False
    if "items" in schema:
        schema["items"] = strict(schema["items"])
    return schema


def test_the_manifest_fits_the_operator_s_schema(services, manifest):
    definition = yaml.load((services / "dask-kubernetes" / DEFINITION).read_text(), yaml.CSafeLoader)["spec"]
    (version,) = definition["versions"]
    assert manifest["apiVersion"] == f"{definition['group']}/{version['name']}"
    assert manifest["kind"] == definition["names"]["kind"]
    validator = jsonschema.Draft4Validator(strict(version["schema"]["openAPIV3Schema"]["properties"]["spec"]))
    validator.validate(manifest["spec"])
    manifest["spec"]["job"]["spec"]["containers"][0]["arguments"] = []
    assert not validator.is_valid(manifest["spec"])


def test_the_pods_commands_run_the_job(s3, tls, rows, manifest):
    names = {"peakscale-scheduler": "127.0.0.1", "$(POD_IP)": "127.0.0.1", "$(DASK_WORKER_NAME)": "worker"}
    names |= {"my-bucket/rows": "tests/input", "my-bucket/run": "tests/from-pods"}

    def local(text):
        for name, value in names.items():
            text = text.replace(name, value)
        return text

    def launch(pod):
        (container,) = pod["spec"]["containers"]
        given = {item["name"]: local(item["value"]) for item in container.get("env", []) if "value" in item}
        return [local(argument) for argument in container["args"]], os.environ | given

    with ExitStack() as stack:
        for role in ("scheduler", "worker"):
            command, environment = launch(manifest["spec"]["cluster"]["spec"][role])
            stack.enter_context(running(command, env=environment))
        command, environment = launch(manifest["spec"]["job"])
        subprocess.run(command, env=environment, check=True)
    assert peakscale.open_run("s3://tests/from-pods").summary["n_rows"] == 3000
