import json


def test_demo_trains_over_mqtt(omuaa):
    done = omuaa("demo", "--rounds", 30, "--json", "--timeout", 200)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["accuracy"] > 0.8
