package local

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"coven/cli/provider"
	"coven/shared/waiting"
)

// HelperCommand is the first argument with which the program must call
// HelperMain.
const HelperCommand = "local-helper"

// sudo passes on only the three standard streams. The helper's input is one
// request frame and then the command's raw input; its output is frames. A user
// cannot signal a root process, so the caller cancels by closing the helper's
// output, which also happens when the caller is killed.
type frameKind byte

const (
	frameRequest frameKind = iota + 1
	frameStdout
	frameStderr
	frameResult
)

const maxFrame = 16 << 20

type result struct {
	Error    string `json:"error,omitzero"`
	ExitCode int    `json:"exit-code,omitzero"`
}

// HelperMain serves one privileged request from standard input and returns the
// exit status. args may start with HelperCommand, and holds nothing else.
func HelperMain(args []string) int {
	if len(args) > 0 && args[0] == HelperCommand {
		args = args[1:]
	}
	if len(args) > 0 || os.Geteuid() != 0 {
		_, _ = fmt.Fprintln(os.Stderr, "coven runs "+HelperCommand+" by itself, through sudo; it is not for use by hand")
		return 2
	}
	return helperMain(serve)
}

func helperMain(handle func(context.Context, request, streams) error) int {
	ctx, cancel := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGPIPE)
	defer cancel()
	var watcher sync.WaitGroup
	watcher.Go(func() {
		awaitHangup(ctx, unix.Stdout)
		cancel()
	})
	err := answer(ctx, handle)
	cancel()
	if err != nil {
		_, _ = fmt.Fprintln(os.Stderr, err)
		return 1
	}
	watcher.Wait()
	return 0
}

// awaitHangup returns when nobody reads the pipe fd any more, or ctx ends.
func awaitHangup(ctx context.Context, fd int) {
	const milliseconds = 20
	for ctx.Err() == nil {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd)}}, milliseconds); err == nil && n > 0 {
			return
		}
	}
}

func answer(ctx context.Context, handle func(context.Context, request, streams) error) error {
	kind, data, err := readFrame(os.Stdin)
	var req request
	if err != nil || kind != frameRequest || json.Unmarshal(data, &req) != nil {
		return errors.New("cannot read a request from standard input")
	}
	var mu sync.Mutex
	err = handle(ctx, req, streams{
		in:  os.Stdin,
		out: frameWriter{&mu, os.Stdout, frameStdout},
		err: frameWriter{&mu, os.Stdout, frameStderr},
	})
	var res result
	if exit, ok := errors.AsType[*provider.ExitError](err); ok {
		res.ExitCode = exit.Code
	} else if err != nil {
		res.Error = err.Error()
	}
	return json.NewEncoder(frameWriter{&mu, os.Stdout, frameResult}).Encode(res)
}

// callHelper has the program argv serve req.
func callHelper(ctx context.Context, argv []string, req request, s streams) error {
	var head bytes.Buffer
	if err := json.NewEncoder(frameWriter{new(sync.Mutex), &head, frameRequest}).Encode(req); err != nil {
		return err
	}
	var source io.Reader = &head
	if s.in != nil {
		source = io.MultiReader(&head, s.in)
	}
	in, err := feed(source)
	if err != nil {
		return err
	}
	defer in.close()

	var complaints bytes.Buffer
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stderr = in.file, &complaints
	// In the background sudo leaves the terminal's modes and input alone, yet
	// keeps the terminal to which its ticket is tied.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { closeQuietly(out) })()
	res, readErr := readAnswer(out, s)
	closeQuietly(out)
	waitErr := cmd.Wait()
	switch {
	case ctx.Err() != nil && readErr != nil:
		return ctx.Err()
	case errors.Is(readErr, io.EOF) && waitErr != nil:
		return &helperError{failure(argv[0], waitErr, complaints.String())}
	case readErr != nil:
		return wrap("pass on the helper's answer", readErr)
	case in.err() != nil:
		return in.err()
	case res.ExitCode != 0:
		return &provider.ExitError{Code: res.ExitCode}
	case res.Error != "":
		return errors.New(res.Error)
	}
	return nil
}

// helperError reports a helper that gave no answer.
type helperError struct{ error }

func readAnswer(r io.Reader, s streams) (result, error) {
	for {
		kind, data, err := readFrame(r)
		switch {
		case err != nil:
		case kind == frameResult:
			var res result
			err := json.Unmarshal(data, &res)
			return res, err
		case kind == frameStdout && s.out != nil:
			_, err = s.out.Write(data)
		case kind == frameStderr && s.err != nil:
			_, err = s.err.Write(data)
		}
		if err != nil {
			return result{}, err
		}
	}
}

// readFrame reads no further than the frame's end.
func readFrame(r io.Reader) (frameKind, []byte, error) {
	var head [5]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, nil, err
	}
	kind, size := frameKind(head[0]), binary.BigEndian.Uint32(head[1:])
	if kind < frameRequest || kind > frameResult || size > maxFrame {
		return 0, nil, fmt.Errorf("unexpected bytes %q", head)
	}
	data := make([]byte, size)
	_, err := io.ReadFull(r, data)
	return kind, data, err
}

// frameWriter makes a frame of each Write.
type frameWriter struct {
	mu   *sync.Mutex
	w    io.Writer
	kind frameKind
}

func (f frameWriter) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, err := f.w.Write(binary.BigEndian.AppendUint32([]byte{byte(f.kind)}, uint32(len(p)))); err != nil {
		return 0, err
	}
	return f.w.Write(p)
}

// ticketRenewal is well within sudo's usual five to fifteen minutes.
const ticketRenewal = 50 * time.Second

// Elevate lets the privileged steps that follow use sudo without a prompt. It
// asks for the password if sudo wants one, and keeps the ticket alive until
// release is called. For root it does nothing.
func Elevate(ctx context.Context) (release func(), err error) {
	if os.Geteuid() == 0 {
		return func() {}, nil
	}
	return elevate(ctx, ticketRenewal)
}

func elevate(ctx context.Context, renewal time.Duration) (release func(), err error) {
	if _, err := exec.LookPath("sudo"); err != nil {
		return nil, errors.New("cannot get root for local machines: sudo is not installed; install it or run coven as root")
	}
	if renewTicket(ctx) != nil {
		_, _ = fmt.Fprintln(os.Stderr, "Local machines are containers with their own network, which takes root: asking sudo, once.")
		ask := exec.CommandContext(ctx, "sudo", "-v")
		ask.Stderr = os.Stderr
		if err := ask.Run(); err != nil {
			return nil, fmt.Errorf("cannot get root for local machines: sudo refused (%w); run coven in a terminal, as a user who may use sudo", err)
		}
	}
	// The ticket outlasts ctx, for the cleaning up that follows an interrupt.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var keeper sync.WaitGroup
	keeper.Go(func() {
		for waiting.Sleep(ctx, renewal) {
			// The next privileged step reports a lost ticket.
			_ = renewTicket(ctx)
		}
	})
	return func() {
		cancel()
		keeper.Wait()
	}, nil
}

// renewTicket runs a command, because "sudo -v" wants a password even from
// many users who need none.
func renewTicket(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, "sudo", "-n", "true")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd.Run()
}

func callThroughSudo(ctx context.Context, helper []string, req request, s streams) error {
	if len(helper) == 0 {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		helper = []string{self, HelperCommand}
	}
	err := callHelper(ctx, append([]string{"sudo", "-n", "--"}, helper...), req, s)
	if _, ok := errors.AsType[*helperError](err); ok {
		return fmt.Errorf("%w; local machines need root, so check that \"sudo true\" works and try again", err)
	}
	return err
}
