from rota.adapters.aws.stacks import Stack


def test_an_archive_is_uploaded_under_its_hash(aws, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_ENDPOINT_URL", aws.endpoint)
    stack, archive = Stack("mine", "us-east-1"), tmp_path / "code.zip"
    uris = []
    for code in (b"old", b"old", b"new"):
        archive.write_bytes(code)
        uris.append(stack.upload(archive))

    assert uris[0] == uris[1] != uris[2]
    bucket, key = uris[2].removeprefix("s3://").split("/", 1)
    assert aws.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read() == b"new"
