package access

import (
	"context"
	_ "embed" // The scripts are files of their own.
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"coven/cli/provider"
	"coven/shared/host"
)

// RootHome is where a shell on a machine starts, and a relative path too.
const RootHome = "/root"

// The same scripts run on this computer and on machines, which need no sshd or sftp server for them.
var (
	//go:embed match.sh
	matchScript string
	//go:embed send.sh
	sendScript string
	//go:embed receive.sh
	receiveScript string
)

// Place is a path on a machine, or on this computer.
type Place struct {
	// Target is the unit or machine as the operator named it, and Machine its number.
	// Both are empty for this computer.
	Target, Machine string
	Path            string
}

// onMachine matches NAME:PATH, where the name has a slash only if it is a unit's.
var onMachine = regexp.MustCompile(`(?s)^([^/:.][^/:]*(?:/(?:\d+|leader))?):(.*)$`)

// ParsePlace reads TARGET:PATH, or a path of this computer. It leaves Machine to the caller.
func ParsePlace(text string) Place {
	match := onMachine.FindStringSubmatch(text)
	if match == nil {
		return Place{Path: text}
	}
	p := Place{Target: match[1], Path: match[2]}
	if p.Path == "~" || strings.HasPrefix(p.Path, "~/") {
		p.Path = RootHome + p.Path[1:]
	} else if !path.IsAbs(p.Path) {
		p.Path = RootHome + "/" + p.Path
	}
	return p
}

func (p Place) String() string {
	if p.Target == "" {
		return p.Path
	}
	return p.Target + ":" + p.Path
}

// argument is the path in a form that no program takes for an option.
func (p Place) argument() string {
	if path.IsAbs(p.Path) {
		return p.Path
	}
	return "./" + p.Path
}

// Copier copies files as scp does.
type Copier struct {
	Machines provider.Executor
	// Recursive lets it copy folders.
	Recursive bool
	// Warn is told what a copy left out, such as a link that leads nowhere.
	Warn func(string)
}

// Copy copies each source to a path, or into it if that is a folder. A source on
// a machine may have wildcards. One that fails does not hold back the others.
func (c Copier) Copy(ctx context.Context, sources []Place, to Place) error {
	var all []Place
	for _, source := range sources {
		matches, err := c.expand(ctx, source)
		if err != nil {
			return fmt.Errorf("cannot list %s: %w", source, err)
		}
		all = append(all, matches...)
	}
	named := map[string]Place{}
	for _, from := range all {
		if other, taken := named[baseName(from.Path)]; taken && other != from {
			return fmt.Errorf("%s would overwrite the copy of %s; copy them to different folders", from, other)
		}
		named[baseName(from.Path)] = from
	}
	var errs []error
	for _, from := range all {
		if err := c.copyOne(ctx, from, to, len(all) > 1); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			errs = append(errs, fmt.Errorf("cannot copy %s to %s: %w", from, to, err))
		}
	}
	return errors.Join(errs...)
}

// baseName is the name of a copy inside a folder. It never leads out of that folder.
func baseName(file string) string {
	if name := path.Base(file); name != ".." && name != "/" {
		return name
	}
	return "."
}

func (c Copier) expand(ctx context.Context, source Place) (matches []Place, err error) {
	if source.Target == "" || !strings.ContainsAny(source.Path, "*?[") {
		return []Place{source}, nil
	}
	var list strings.Builder
	if _, err := c.script(ctx, source, nil, &list, matchScript); err != nil {
		return nil, err
	}
	// The machine must not choose which files are written here.
	pattern := strings.ReplaceAll(baseName(source.Path), "[!", "[^")
	for file := range strings.SplitSeq(strings.TrimSuffix(list.String(), "\x00"), "\x00") {
		if fits, _ := path.Match(pattern, baseName(file)); !fits && file != source.Path {
			return nil, fmt.Errorf("the machine offers %q, which does not match", file)
		}
		matches = append(matches, Place{source.Target, source.Machine, file})
	}
	return matches, nil
}

func (c Copier) copyOne(ctx context.Context, from, to Place, several bool) error {
	archive, sink := io.Pipe()
	sending, stop := context.WithCancel(ctx)
	defer stop()
	sent := make(chan error, 1)
	go func() {
		warnings, err := c.script(sending, from, nil, sink, sendScript, strconv.FormatBool(c.Recursive))
		if err == nil && warnings != "" {
			c.Warn(from.String() + ": " + warnings)
		}
		if sending.Err() != nil {
			err = nil
		}
		sent <- err
		_ = sink.Close() // Closing a pipe cannot fail.
	}()
	needsFolder := several || strings.HasSuffix(to.Path, "/")
	_, err := c.script(ctx, to, archive, nil, receiveScript, baseName(from.Path), strconv.FormatBool(needsFolder))
	if err != nil {
		stop()
	}
	// The receiver stops at the archive's end mark, and the sender may still have padding to write.
	_, _ = io.Copy(io.Discard, archive)
	if cause := <-sent; cause != nil {
		return cause
	}
	return err
}

// script runs a script where p is, with the path as its first argument. It returns
// the last lines of the script's complaints, which are also the error if it fails.
func (c Copier) script(ctx context.Context, p Place, stdin io.Reader, stdout io.Writer, script string, args ...string) (complaints string, err error) {
	var stderr strings.Builder
	command := provider.Command{Args: append([]string{"sh", "-c", script, "sh", p.argument()}, args...), Stdin: stdin, Stdout: stdout, Stderr: &stderr}
	if p.Target == "" {
		err = runHere(ctx, command)
	} else {
		err = c.Machines.Exec(ctx, p.Machine, command)
	}
	if complaints = host.LastLines(stderr.String(), 3); err != nil && complaints != "" {
		err = errors.New(complaints)
	}
	return complaints, err
}

func runHere(ctx context.Context, command provider.Command) error {
	cmd := exec.CommandContext(ctx, command.Args[0], command.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = command.Stdin, command.Stdout, command.Stderr
	// The whole script is told to stop, and has time to remove what it has unpacked.
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Minute
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	return cmd.Run()
}
