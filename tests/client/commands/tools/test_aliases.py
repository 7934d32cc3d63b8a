def test_the_aliases_run_our_commands_and_can_be_written_again(pool):
    for _ in range(2):
        pool.run("pymaster", "aliases", "new/bin")
    folder = pool.work / "new" / "bin"
    names = {path.name.removeprefix("condor_") for path in folder.iterdir()}
    assert {"submit", "submit_dag", "q", "rm", "history", "wait", "status"} <= names
    assert not names & {"master", "rerun", "run", "usage"}
    assert pool.run(folder / "condor_version").stdout.startswith("$CondorVersion: ")


def test_a_real_htcondor_is_never_overwritten(pool):
    pool.write("bin/condor_submit", "theirs")
    assert "is not ours" in pool.run("pymaster", "aliases", "bin", status=1).stderr
    assert [path.read_text(encoding="utf-8") for path in (pool.work / "bin").iterdir()] == ["theirs"]
