package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"gopkg.in/yaml.v3"

	"coven/test/juju/wire"
)

var tools = map[string]func(*call) error{
	"relation-ids": relationIDs, "relation-list": relationList, "relation-get": relationGet, "relation-set": relationSet,
	"config-get": configGet, "is-leader": isLeader, "goal-state": goalState, "network-get": networkGet,
	"status-set": statusSet, "application-version-set": versionSet, "juju-log": jujuLog, "resource-get": resourceGet,
	"open-port": openPort, "close-port": closePort, "opened-ports": openedPorts,
	"state-get": stateGet, "state-set": stateSet, "state-delete": stateDelete,
	"action-get": actionGet, "action-set": actionSet, "action-fail": actionFail, "action-log": actionLog,
	"secret-add": secretAdd, "secret-set": secretSet, "secret-get": secretGet, "secret-remove": secretRemove,
	"secret-grant": secretGrant, "secret-revoke": secretRevoke, "secret-ids": secretIDs, "secret-info-get": secretInfoGet,
}

// These are on PATH too, so that a charm cannot try one and pass over the error.
var (
	removedTools = []string{
		"leader-get", "leader-set", "juju-run", "add-metric", "payload-register", "payload-unregister", "payload-status-set",
		"pod-spec-get", "pod-spec-set", "k8s-spec-get", "k8s-spec-set", "k8s-raw-get", "k8s-raw-set",
	}
	absentTools = []string{
		"unit-get", "status-get", "juju-reboot", "credential-get", "relation-model-get", "storage-add", "storage-get", "storage-list",
	}
)

// ToolNames lists the programs in a unit's tools folder.
func ToolNames() []string { return slices.Concat(sortedKeys(tools), removedTools, absentTools) }

// misuse is an error that a correct charm never meets.
type misuse struct {
	error
	code int
}

func usage(format string, args ...any) error { return misuse{fmt.Errorf(format, args...), 2} }

func denied(err error) error { return misuse{err, 1} }

// need asks the tool for a file. It must come before the call changes anything.
type need string

func (n need) Error() string { return "the tool must send " + string(n) }

// Answer is the reply to a tool, or what the reply waits for.
type Answer struct {
	wire.Reply
	// Fetch must be done before the reply is sent.
	Fetch *Fetch
	// Job gives the reply when it is done.
	Job *Job
}

// Fetch asks that Path on the caller's machine be a copy of a resource.
type Fetch struct {
	Resource
	Path string
}

// Call runs a hook tool or juju-exec.
func (s *State) Call(req wire.Request) Answer {
	caller := "machine " + req.Machine
	c := s.contexts[req.Context]
	if c != nil {
		caller = c.String()
	}
	for _, arg := range req.Args {
		s.leaks.check(fmt.Sprintf("an argument of %s, from %s", req.Tool, caller), arg)
	}
	answer, err := s.call(c, req)
	if path, ok := errors.AsType[need](err); ok {
		return Answer{Reply: wire.Reply{Need: string(path)}}
	}
	if err == nil {
		return answer
	}
	text := fmt.Sprintf("%s: %s %.200q: %v", caller, req.Tool, req.Args, err)
	if _, ok := errors.AsType[misuse](err); ok {
		s.journal.violate(text)
	} else {
		s.journal.logf("%s", text)
	}
	return Answer{Reply: failure(err)}
}

func failure(err error) wire.Reply {
	reply := wire.Reply{Stderr: fmt.Appendf(nil, "ERROR %v\n", err), Code: 1}
	if m, ok := errors.AsType[misuse](err); ok {
		reply.Code = m.code
	}
	return reply
}

func (s *State) call(c *Context, req wire.Request) (Answer, error) {
	tool := tools[req.Tool]
	switch {
	case req.Tool == "juju-exec":
		job, err := s.jujuExec(req)
		return Answer{Job: job}, err
	case slices.Contains(removedTools, req.Tool):
		return Answer{}, usage("this tool is not in Juju 4.0")
	case tool == nil:
		return Answer{}, usage("unknown tool")
	case c != nil && (c.interrupted || c.cutOff && !c.ended):
		return Answer{}, errDown
	case c == nil || c.ended || c.Machine != req.Machine:
		return Answer{}, denied(errors.New("called outside a hook"))
	}
	run := &call{Context: c, req: req, flags: newFlags(req.Tool)}
	err := tool(run)
	return run.answer, err
}

// call is one run of a hook tool.
type call struct {
	*Context
	req    wire.Request
	flags  *pflag.FlagSet
	args   []string
	format string
	answer Answer
}

func newFlags(tool string) *pflag.FlagSet {
	flags := pflag.NewFlagSet(tool, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	return flags
}

const many = 1 << 20

// parse reads the flags, and wants a number of other arguments.
func (c *call) parse(least, most int) error {
	if err := c.flags.Parse(c.req.Args); err != nil {
		return usage("%w", err)
	}
	if c.args = c.flags.Args(); len(c.args) < least || len(c.args) > most {
		return usage("wrong number of arguments")
	}
	return nil
}

// parseQuery is parse for a tool that takes --format.
func (c *call) parseQuery(least, most int) error {
	c.flags.StringVar(&c.format, "format", "smart", "")
	if err := c.parse(least, most); err != nil {
		return err
	}
	if !slices.Contains([]string{"smart", "json", "yaml"}, c.format) {
		return usage("unknown format %q", c.format)
	}
	return nil
}

// arg returns an argument, or nothing if there are too few.
func (c *call) arg(i int) string {
	if i < len(c.args) {
		return c.args[i]
	}
	return ""
}

func (c *call) print(value any) error {
	data, err := json.Marshal(value)
	if err != nil || c.format == "json" {
		c.answer.Stdout = append(data, '\n')
		return err
	}
	if text, ok := plain(value); ok && c.format == "smart" {
		if text != "" {
			c.answer.Stdout = []byte(text + "\n")
		}
		return nil
	}
	// Going through JSON gives structures the same keys in both formats.
	var tree any
	if err := yaml.Unmarshal(data, &tree); err != nil {
		return err
	}
	c.answer.Stdout, err = yaml.Marshal(tree)
	return err
}

// plain gives the values that Juju's default format does not print as YAML.
func plain(value any) (string, bool) {
	switch v := value.(type) {
	case nil:
		return "", true
	case string:
		return v, true
	case []string:
		return strings.Join(v, "\n"), true
	case bool:
		if v {
			return "True", true
		}
		return "False", true
	}
	return "", false
}

// read returns a file on the caller's machine, or its stdin for "-".
func (c *call) read(path string) ([]byte, error) {
	for _, own := range []string{"/dev/stdin", "/dev/fd/", "/proc/self/"} {
		if strings.HasPrefix(path, own) {
			return nil, usage("%s is opened by Juju's agent, not by the tool", path)
		}
	}
	file, sent := c.req.Files[path]
	switch {
	case !sent:
		return nil, need(path)
	case file.Error != "":
		return nil, usage("%s", file.Error)
	}
	return file.Data, nil
}

// readMap reads strings by key from a YAML or JSON file. No path gives none.
func (c *call) readMap(path string) (map[string]string, error) {
	values := map[string]string{}
	if path == "" {
		return values, nil
	}
	data, err := c.read(path)
	if err != nil {
		return nil, err
	}
	if err := yaml.Unmarshal(data, &values); err != nil {
		return nil, usage("%s is not a map of strings: %w", path, err)
	}
	if values == nil {
		values = map[string]string{}
	}
	return values, nil
}

// settings returns the content of file, overlaid with the key=value arguments.
func (c *call) settings(file string) (map[string]string, error) {
	values, err := c.readMap(file)
	if err != nil {
		return nil, err
	}
	for _, arg := range c.args {
		key, value, ok := strings.Cut(arg, "=")
		if !ok || key == "" {
			return nil, usage(`expected "key=value", got %q`, arg)
		}
		values[key] = value
	}
	return values, nil
}
