package model

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"coven/test/juju/wire"
)

func TestMisuseIsAViolation(t *testing.T) {
	w := settled(t)
	w.files["/nested"] = "a: {b: c}"
	runs := map[string]*Context{"db/0": w.enter("db/0"), "db/1": w.enter("db/1"), "web/0": w.enter("web/0")}
	for _, test := range []struct{ unit, line, want string }{
		{"db/0", "unit-get public-address", "unknown tool"},
		{"db/0", "leader-set a=b", "not in Juju 4.0"},
		{"db/0", "leader-get", "not in Juju 4.0"},
		{"db/0", "relation-get -r 0 private-address db/1", "not in Juju 4.0"},
		{"db/0", "is-leader --quick", "unknown flag"},
		{"db/0", "is-leader --format=xml", "unknown format"},
		{"db/0", "resource-get --format=json data", "unknown flag"},
		{"db/0", "resource-get other", "no resource"},
		{"db/0", "status-set active -dashed", "unknown shorthand"},
		{"db/0", "status-set error", "invalid status"},
		{"db/0", "config-get --all size", "cannot use"},
		{"db/0", "open-port 80 443", "number of arguments"},
		{"db/0", "open-port 70000", "invalid port"},
		{"db/0", "network-get nowhere", "no network config"},
		{"db/0", "juju-log --log-level LOUD x", "log level"},
		{"db/0", "action-set a=b", "not running an action"},
		{"db/0", "relation-set a=b", "no relation id"},
		{"db/0", "relation-set -r 0 --file /nested", "not a map of strings"},
		{"db/0", "relation-get -r 1 - web", "expected unit name"},
		{"db/0", "relation-get -r 1 - db/1", "permission denied"},
		{"db/0", "relation-get -r 0 - web/0", "permission denied"},
		{"db/1", "relation-get -r 1 --app - db", "permission denied"},
		{"db/1", "relation-set -r 0 --app a=b", "cannot write relation settings"},
		{"db/1", "status-set --application active", "not the leader"},
		{"db/1", "secret-add key=x", "not the leader"},
		{"db/0", "secret-add a_key=x", "not valid"},
		{"db/0", "secret-add ab=x", "not valid"},
		{"db/0", "secret-add --file -", "absolute path"},
		{"db/0", "secret-add key#file=/dev/stdin", "opened by Juju's agent"},
		{"web/0", "state-set big=" + strings.Repeat("x", 70_000), "length exceeded"},
	} {
		w.fails(runs[test.unit], test.line, test.want)
		w.violated(test.want)
	}

	runs["db/0"].Exited()
	w.fails(runs["db/0"], "is-leader", "outside a hook")
	w.violated("outside a hook")
	w.fails(&Context{Machine: "0"}, "is-leader", "outside a hook")
	w.violated("outside a hook")
}

func TestErrorsOfACorrectCharmOnlyFailTheCall(t *testing.T) {
	w := settled(t)
	c := w.enter("db/0")
	w.fails(c, "resource-get data", "could not download resource")
	w.fails(c, "relation-get -r clients:9 - web/0", "relation not found")
	w.fails(c, "relation-get -r 1 - web/5", "not found")
	w.fails(c, "secret-get --label none", "not found")
	w.fails(c, "juju-exec db/0 true", "within a hook")
}

func TestOutput(t *testing.T) {
	w := settled(t)
	c := w.enter("db/0")
	for line, want := range map[string]string{
		"is-leader":                                     "True",
		"is-leader --format json":                       "true",
		"config-get --format=json":                      `{"size":1}`,
		"config-get --all --format=json":                `{"note":null,"size":1}`,
		"config-get other --format=json":                "null",
		"config-get size":                               "1",
		"relation-ids clients --format=json":            `["clients:1"]`,
		"relation-ids other --format=json":              "[]",
		"relation-list -r ring:0 --format=json":         `["db/1"]`,
		"relation-list -r 1 --app --format=json":        `"web"`,
		"relation-get -r 1 --format=json none web/0":    "null",
		"relation-get -r 1 --app --format=json - web":   "{}",
		"state-get --format=json":                       "{}",
		"opened-ports --format=json":                    "[]",
		"network-get ring --ingress-address":            "10.0.0.10",
		"network-get ring --bind-address --format=yaml": "10.0.0.10",
		"network-get ring --format=json": `{"bind-addresses":[{"addresses":[{"cidr":"10.0.0.0/24","hostname":"","value":"10.0.0.10"}],` +
			`"interface-name":"eth0","mac-address":"02:00:00:00:00:01"}],"egress-subnets":["10.0.0.10/32"],"ingress-addresses":["10.0.0.10"]}`,
	} {
		w.prints(c, line, want)
	}
	env := c.Env("")
	equal(t, slices.Contains(env, "JUJU_DISPATCH_PATH=hooks/update-status"), true)
	equal(t, slices.ContainsFunc(env, func(v string) bool { return strings.HasPrefix(v, "HOME=") }), false)
}

func TestWritesWaitForSuccess(t *testing.T) {
	for _, code := range []int{0, 1} {
		w := settled(t)
		w.AllowFailure("db/0", "update-status")
		w.files["-"] = `{"a": "file", "b": "2"}`
		c, other := w.enter("db/0"), w.enter("web/0")
		for _, line := range []string{
			"relation-set -r 1 --file - a=1", "open-port 80", "state-set k=v", "secret-add --label l key=x",
			"status-set -- active -ok", "application-version-set 1.2",
		} {
			w.ok(c, line)
		}
		w.prints(c, "relation-get -r 1 a db/0", "1")
		w.prints(other, "relation-get -r 1 a db/0", "")
		w.Finish(other, Exit{})
		status := w.Status()
		equal(t, []string{status.Units["db/0"].Message, status.Versions["db"]}, []string{"-ok", "1.2"})
		equal(t, len(status.Units["db/0"].Ports), 0)

		w.Finish(c, Exit{Code: code})
		want := []string{"2", "80/tcp", "v", "cs000000000000000000"}
		if code != 0 {
			w.must(w.Resolve("db/0", false))
			want = make([]string, 4)
		}
		w.rest(nil)
		equal(t, []string{w.do("web/0", "relation-get -r 1 b db/0"), w.do("db/0", "opened-ports"), w.do("db/0", "state-get k"), w.do("db/0", "secret-ids")}, want)
	}
}

func TestChangedOnlyOnNetChange(t *testing.T) {
	w := settled(t)
	w.do("db/0", "relation-set -r 1 a=1")
	equal(t, w.rest(nil), hooks{"web/0": {"store-relation-changed db/0"}})
	w.do("db/0", "relation-set -r 1 a=2 b=3", "relation-set -r 1 a=1 b=")
	equal(t, w.rest(nil), hooks{})
	w.do("db/0", "relation-set -r 0 --app a=1", "relation-set -r 1 --app b=2")
	equal(t, w.rest(func(c *Context) { equal(t, len(w.ok(c, "relation-get --format=json")), len(`{"a":"1"}`)) }),
		hooks{"db/1": {"ring-relation-changed"}, "web/0": {"store-relation-changed"}})
}

func TestSecretAccess(t *testing.T) {
	w := settled(t)
	w.files["/key"] = "first-value"
	uri := w.do("db/0", "secret-add --label mine key#file=/key")
	equal(t, w.do("db/1", "secret-get --label mine --format=json"), `{"key":"first-value"}`)

	leader, follower, web := w.enter("db/0"), w.enter("db/1"), w.enter("web/0")
	w.ok(leader, "secret-grant "+uri+" --relation clients:1")
	for _, test := range []struct {
		c          *Context
		line, want string
	}{
		{web, "secret-get " + uri, "permission denied"},
		{web, "secret-set " + uri + " key=x", "permission denied"},
		{follower, "secret-set " + uri + " key=x", "not the leader"},
		{follower, "secret-grant -r 1 " + uri, "not the leader"},
	} {
		w.fails(test.c, test.line, test.want)
		w.violated(test.want)
	}
	w.Finish(leader, Exit{})
	w.prints(web, "secret-get "+uri+" key", "first-value")
	w.Finish(follower, Exit{})
	w.Finish(web, Exit{})

	w.do("db/0", "secret-set "+uri+" key#file=/key")
	equal(t, w.rest(nil), hooks{})
	w.do("db/0", "secret-set "+uri+" key=new")
	equal(t, w.rest(nil), hooks{"db/1": {"secret-changed"}, "web/0": {"secret-changed"}})
	equal(t, w.do("web/0", "secret-get --peek "+uri), "key: new")
	equal(t, w.do("web/0", "secret-get "+uri), "key: first-value")
	equal(t, w.do("web/0", "secret-get --refresh "+uri, "secret-get "+uri), "key: new")

	w.must(w.RemoveRelation("db", "web"))
	w.rest(nil)
	w.fails(w.enter("web/0"), "secret-get "+uri, "permission denied")
}

func TestSecretsRefusedAtCommit(t *testing.T) {
	w := settled(t)
	uri := w.do("db/0", "secret-add --label mine key=x")
	w.do("db/0", "secret-add --label mine key=y")
	w.violated("already exists")
	w.must(w.Resolve("db/0", false))

	w.must(w.RemoveRelation("db", "web"))
	c := w.next("db/0", "clients-relation-departed")
	w.ok(c, "secret-grant "+uri)
	w.Finish(c, Exit{})
	w.violated("not alive")
}

func TestLeaks(t *testing.T) {
	const value = "s3cret-of-the-cluster"
	const key = "-----BEGIN EC PRIVATE KEY-----"
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	w := settled(t)
	w.files["/key"] = value + "\n"
	w.do("db/0", "secret-add key#file=/key")
	_, err := w.Run("db/0", "dump", nil)
	w.must(err)
	c := w.next("db/0", "dump")
	for _, line := range []string{
		"relation-set -r 1 a=" + value, "status-set active " + value, "juju-log x" + value, "action-set out=" + value,
		"action-log " + encode(value), "action-log " + encode("1"+value+"2"), "action-log " + encode("12"+value), "action-log " + encode(key),
		"secret-add other=a-value-in-an-argument",
	} {
		w.ok(c, line)
		w.violated(" is in an argument of ")
	}
	for _, text := range []string{value, key} {
		w.files["-"] = "b: '" + text + "'"
		w.ok(c, "relation-set -r 1 --file -")
		w.violated("is in a bag")
	}
	w.Finish(c, Exit{Stderr: "oops: " + value})
	w.violated("is in the output")
}

func TestGoalState(t *testing.T) {
	w := settled(t)
	goals := func(c *Context) map[string]string {
		var state struct {
			Units     map[string]goal
			Relations map[string]map[string]goal
		}
		w.must(json.Unmarshal([]byte(w.ok(c, "goal-state --format=json")), &state))
		flat := map[string]string{}
		for name, g := range state.Units {
			flat[name] = g.Status
		}
		for endpoint, goals := range state.Relations {
			for name, g := range goals {
				flat[endpoint+" "+name] = g.Status
			}
		}
		return flat
	}
	c := w.enter("db/0")
	_, err := w.AddUnit("db", 2)
	w.must(err)
	w.must(w.RemoveUnit("db/1", false))
	w.must(w.RemoveUnit("db/3", true))
	w.must(w.RemoveApplication("web"))
	equal(t, goals(c), map[string]string{"db/0": "unknown", "db/1": "dying", "db/2": "waiting", "clients web": "joined", "clients web/0": "dying"})
	w.Finish(c, Exit{})
	w.rest(nil)
	equal(t, goals(w.enter("db/0")), map[string]string{"db/0": "unknown", "db/2": "unknown"})
}

func TestActions(t *testing.T) {
	w := settled(t)
	run := func(exit Exit, lines ...string) Task {
		job, err := w.Run("db/leader", "dump", map[string]string{"to": "disk"})
		w.must(err)
		c := w.next("db/0", "dump")
		w.prints(c, "action-get --format=json", `{"depth":3,"to":"disk"}`)
		for _, line := range lines {
			w.try(c, line)
		}
		w.Finish(c, exit)
		return job.Task
	}
	equal(t, run(Exit{Stdout: "out"}, "action-set a=1 b=2", "action-set a.x=3", "action-log half way"),
		Task{Status: "completed", Results: map[string]string{"a.x": "3", "b": "2"}, Log: []string{"half way"}, Stdout: "out"})
	equal(t, run(Exit{}, "action-fail no", "state-set k=kept"), Task{Status: "failed", Message: "no", Results: map[string]string{}})
	equal(t, run(Exit{Code: 3}, "action-fail no", "action-set a=1", "state-set k=dropped"),
		Task{Status: "failed", Message: "exit status 3", ReturnCode: 3, Results: map[string]string{"a": "1"}})
	equal(t, w.do("db/0", "state-get k"), "kept")
	for _, key := range []string{"stdout", "Upper", "under_score", "a..b", "return-code"} {
		run(Exit{}, "action-set "+key+"=1")
		w.violated("action-set")
	}
	if _, err := w.Run("db/0", "dump", map[string]string{"depth": "deep"}); err == nil {
		t.Error("text passes as an integer")
	}
}

func TestJujuExec(t *testing.T) {
	w := settled(t)
	equal(t, w.exec("db/0", "db/1", "true").Code, 1)
	equal(t, w.exec("db/0", "--now", "db/0", "true").Code, 2)
	w.violated("unknown flag")
	job := w.exec("db/0", "-r", "clients:1", "unit-db-0", "echo", "a b").Job
	c := w.next("db/0", "juju-exec")
	equal(t, c.Script, "echo 'a b'")
	w.prints(c, "relation-get ingress-address", "10.0.0.12")
	equal(t, strings.Contains(strings.Join(c.Env(""), " "), "JUJU_DISPATCH_PATH"), false)
	w.Finish(c, Exit{Code: 4, Stdout: "out", Stderr: "err"})
	equal(t, job.Reply(), wire.Reply{Code: 4, Stdout: []byte("out"), Stderr: []byte("err")})
	equal(t, w.Status().Units["db/0"].Agent, "idle")
}
