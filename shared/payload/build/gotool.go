package build

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"go/version"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// keptGoSettings are the user's Go settings for where modules come from and where they are cached. All others
// could change what is built, and are dropped.
var keptGoSettings = []string{
	"GOAUTH", "GOCACHE", "GOCACHEPROG", "GOINSECURE", "GOMODCACHE", "GONOPROXY", "GONOSUMDB",
	"GOPATH", "GOPRIVATE", "GOPROXY", "GOSUMDB", "GOTOOLCHAIN", "GOVCS",
}

// errorLines is how much of a failed go command's output an error quotes.
const errorLines = 20

// ErrNoGo means that the host has no go command.
var ErrNoGo = errors.New("go is not in PATH")

// goTool runs the user's go command in a controlled environment.
type goTool struct {
	path    string
	version string
	env     []string
}

func findGo(ctx context.Context, oldest string) (goTool, error) {
	wanted := strings.TrimPrefix(oldest, "go")
	path, err := exec.LookPath("go")
	if err != nil {
		return goTool{}, fmt.Errorf("%w; install Go %s or newer from https://go.dev/dl", ErrNoGo, wanted)
	}
	// These are set explicitly, because an empty variable would fall back on the user's "go env -w" file.
	env := append(slices.DeleteFunc(os.Environ(), affectsBuild),
		"GOFLAGS=-mod=readonly", "GOWORK=off", "GO111MODULE=on", "GOOS=linux", "GOARCH="+arch)
	answer, err := ask(ctx, env, path, append([]string{"env", "-json", "GOVERSION"}, keptGoSettings...)...)
	if err != nil {
		return goTool{}, err
	}
	var settings map[string]string
	if err := json.Unmarshal([]byte(answer), &settings); err != nil {
		return goTool{}, fmt.Errorf("go env gave no JSON: %w", err)
	}
	used, ok := toolchainVersion(settings["GOVERSION"], settings["GOTOOLCHAIN"], oldest)
	if !ok {
		return goTool{}, fmt.Errorf("%s is %s, which is too old; install Go %s or newer from https://go.dev/dl", path, settings["GOVERSION"], wanted)
	}
	for _, name := range keptGoSettings {
		env = append(env, name+"="+settings[name])
	}
	return goTool{path: path, version: used, env: append(env, "GOENV=off")}, nil
}

// affectsBuild reports whether the NAME=VALUE entry must not reach the go command.
func affectsBuild(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	switch {
	case slices.Contains(keptGoSettings, name), name == "GOENV", name == "GOROOT", name == "GOMAXPROCS":
		return false
	case name == "CC", name == "CXX", name == "PKG_CONFIG", name == "GO_EXTLINK_ENABLED", strings.HasPrefix(name, "CGO_"):
		return true
	}
	// Go's own names have no underscore, unlike GOOGLE_..., which GOAUTH may need.
	return strings.HasPrefix(name, "GO") && !strings.Contains(name, "_")
}

// toolchainVersion returns the Go that compiles a module needing oldest: the
// installed one, or the one it switches to if GOTOOLCHAIN lets it.
func toolchainVersion(installed, goToolchain, oldest string) (string, bool) {
	release, _, _ := strings.Cut(installed, " ")
	switch {
	case release == "devel" || version.Compare(release, oldest) >= 0:
		return installed, true
	case strings.HasSuffix(goToolchain, "auto") || strings.HasSuffix(goToolchain, "path"):
		return oldest, true
	}
	return "", false
}

// goCall is one run of the go command.
type goCall struct {
	dir    string
	args   []string
	env    []string
	stdout io.Writer
	// progress sees each line of standard error and reports whether it was
	// progress. Other lines explain a failure.
	progress func(line string) bool
}

func (g goTool) run(ctx context.Context, call goCall) error {
	cmd := exec.CommandContext(ctx, g.path, call.args...)
	cmd.Dir, cmd.Env, cmd.Stdout = call.dir, slices.Concat(g.env, call.env), call.stdout
	// The process group lets a cancellation kill the compilers too, and Pdeathsig kills the go command if Coven dies.
	// Pdeathsig also fires when the starting thread exits, so that thread is locked.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	stderr, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	var complaints []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if line := lines.Text(); !call.progress(line) && len(complaints) < errorLines {
			complaints = append(complaints, line)
		}
	}
	// A line too long for the scanner must not leave the command blocked.
	_, _ = io.Copy(io.Discard, stderr)
	err = cmd.Wait()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil && len(complaints) > 0:
		return errors.New(strings.Join(complaints, "\n"))
	}
	return err
}
