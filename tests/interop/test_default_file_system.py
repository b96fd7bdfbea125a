"""`hdfs:///` where the site's default file system is a local folder, or is not configured."""

from harness import process


def test_hdfs_means_the_folder_that_the_site_names(ryarn, tmp_path, monkeypatch):
    root = tmp_path / "root"
    root.mkdir()
    (root / "in").write_text("b a\nb\n")
    command = [ryarn.executable, "mr", "grep", "[ab]", "hdfs:///in", "hdfs:///deep/out"]
    assert "none is configured" in process.run(command, check=False).stderr

    setting = f"<property><name>fs.defaultFS</name><value>file://{root}</value></property>"
    (tmp_path / "core-site.xml").write_text(f"<configuration>{setting}</configuration>")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    process.run(command)
    assert (root / "deep/out/part-r-00000").read_text() == "2\tb\n1\ta\n"
    assert sorted(path.name for path in root.iterdir()) == ["deep", "in"]
