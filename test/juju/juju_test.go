//go:build cluster

package juju_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"coven/shared/payload/build"
	"coven/test/juju"
	"coven/test/juju/charmtest"
	"coven/test/sandbox"
)

const patience = 3 * time.Minute

var config juju.Config

func TestMain(m *testing.M) {
	sandbox.Enter()
	if err := findInputs(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

func findInputs() error {
	cache, err := build.DefaultCache()
	if err != nil {
		return err
	}
	payload, ok := (build.Variant{}).Cached(cache)
	if !ok {
		return fmt.Errorf("cannot find the payload in %s; run \"coven payload build\"", cache)
	}
	config.Runc = payload.Path("bin/runc")
	config.Image, err = sandbox.MachineImage(cache)
	return err
}

// In dispatch, the leader of giver makes a secret and shares it with taker.
const dispatch = `#!/bin/bash
set -eu
[ -z "${HOME:-}" ]
[ "$PWD" = "$JUJU_CHARM_DIR" ]
case $JUJU_DISPATCH_PATH in
hooks/install)
	open-port 80
	application-version-set 1.0
	sleep 1000 &
	touch made-by-a-hook ;;
hooks/out-relation-joined)
	head -c 24 /dev/urandom | base64 > /root/key
	uri=$(secret-add key#file=/root/key)
	secret-grant "$uri" --relation "$JUJU_RELATION_ID"
	echo "uri: $uri" | relation-set --app --file -
	status-set active giving ;;
hooks/in-relation-changed)
	uri=$(relation-get --app uri giver)
	if [ -n "$uri" ]; then
		secret-get "$uri" key > /root/key
		status-set active taking
	fi ;;
hooks/stop)
	[ -e /root/may-stop ] ;;
actions/greet)
	action-log working
	if juju-exec "$JUJU_UNIT_NAME" true 2>/dev/null; then exit 1; fi
	path=$(resource-get data)
	action-set text="$(cat "$path") $(action-get name)" copy="$(stat -c %y "$path")"
	echo done ;;
esac
`

func charmFiles() map[string]string {
	return map[string]string{
		"metadata.yaml": `
name: tiny
summary: s
description: d
provides: {out: {interface: key}}
requires: {in: {interface: key}}
resources: {data: {type: file, filename: data.txt}}`,
		"actions.yaml": "greet: {params: {name: {type: string, default: world}}}",
		"dispatch":     dispatch,
	}
}

func TestShellCharmOnTwoMachines(t *testing.T) {
	dir, files := t.TempDir(), charmFiles()
	files["only-in-the-old"] = "x"
	charmtest.Pack(t, dir, "tiny", files)
	charmtest.File(t, dir, "hello.txt", "hello")
	m := juju.New(t, config)
	run := func(machine string, args ...string) string {
		t.Helper()
		out, err := m.Exec(machine, args...)
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	var shared atomic.Bool
	m.OnHook(func(h juju.Hook) {
		if h.AppWrites["uri"] != "" && h.Unit == m.Leader("giver") {
			shared.Store(true)
		}
	})
	m.Deploy(charmtest.File(t, dir, "bundle.yaml", `
applications:
  giver: {charm: ./tiny.charm, num_units: 1, resources: {data: ./hello.txt}}
  taker: {charm: ./tiny.charm, num_units: 1}
relations: [["giver:out", "taker:in"]]`))
	m.WaitActive(patience)
	status := m.Status()
	equal(t, fmt.Sprintln(status.Units["taker/0"].Ports, status.Versions["giver"], shared.Load()), "[80/tcp] 1.0 true\n")
	equal(t, run("1", "cat", "/root/key"), run("0", "cat", "/root/key"))
	equal(t, regexp.MustCompile(`^juju-[0-9a-f]{6}-1$`).MatchString(run("1", "hostname")), true)

	first, second := m.Run("giver/0", "greet", nil), m.Run("giver/leader", "greet", map[string]string{"name": "you"})
	equal(t, fmt.Sprintln(first.Status, first.Results["text"], first.Log, first.Stdout), "completed hello world [working] done\n\n")
	equal(t, second.Results["text"], "hello you")
	equal(t, second.Results["copy"], first.Results["copy"])

	equal(t, run("1", "juju-exec", "-u", "taker/0", "status-set active poked; network-get in --bind-address"), status.Units["taker/0"].Address)
	equal(t, m.Status().Units["taker/0"].Message, "poked")
	_, err := m.Exec("1", "juju-exec", "taker/0", "exit 7")
	equal(t, strings.Contains(fmt.Sprint(err), "exit status 7"), true)

	m.Refresh("giver", charmtest.Pack(t, dir, "new", charmFiles()))
	m.AttachResource("giver", "data", charmtest.File(t, dir, "howdy.txt", "howdy"))
	m.WaitActive(patience)
	equal(t, m.Run("giver/0", "greet", nil).Results["text"], "howdy world")
	run("0", "sh", "-ec", "cd /var/lib/juju/agents/unit-giver-0/charm; test -e made-by-a-hook; test ! -e only-in-the-old")

	m.Kill("taker/0")
	m.Start("taker/0")
	m.WaitActive(patience)
	equal(t, slices.Contains(m.Hooks("taker/0")[5:], "start"), true)

	m.AllowFailure("taker/0", "stop")
	m.RemoveUnit("taker/0", false)
	m.Wait("stop to fail", patience, func(s juju.Status) bool { return s.Units["taker/0"].FailedHook == "stop" })
	run("1", "touch", "/root/may-stop")
	m.Resolve("taker/0", true)
	m.Wait("the machine to go", patience, func(s juju.Status) bool {
		_, err := m.Exec("1", "true")
		return len(s.Units) == 1 && err != nil
	})

	m.KeepMachines()
	run("0", "touch", "/root/may-stop")
	m.Destroy()
	m.Wait("the unit's files to go", patience, func(juju.Status) bool { return run("0", "ls", "/var/lib/juju/agents") == "" })
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}
