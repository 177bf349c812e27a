package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

// supervise runs a hook, and returns its exit status. Like Juju, it does not
// wait for a child that the hook leaves behind with its output still open.
func supervise(args []string) int {
	cmd := exec.Command(args[0], args[1:]...)
	// Hiding the files gives the hook pipes of its own.
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, struct{ io.Writer }{os.Stdout}, struct{ io.Writer }{os.Stderr}
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	if code := cmd.ProcessState.ExitCode(); code >= 0 {
		return code
	}
	fmt.Fprintln(os.Stderr, err)
	return 1
}
