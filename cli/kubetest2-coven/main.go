// Command kubetest2-coven is a deployer with kubetest2's command line. It builds,
// deploys, tests and destroys a cluster by running the coven command.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"
)

// The exit statuses, besides 0.
const (
	exitFailed = 1
	exitUsage  = 2
)

var interrupts = []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP}

func main() { os.Exit(execute(os.Args[1:])) }

func execute(args []string) int {
	o, err := parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	if err != nil {
		say("ERROR %v\nSee \"kubetest2-coven --help\".", err)
		return exitUsage
	}
	// The teardown must outlive a reader of the output that the same interrupt ends.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), interrupts...)
	defer stop()
	d, err := newDeployer(o)
	if err == nil {
		err = d.run(ctx)
	}
	if err != nil {
		say("ERROR %v", err)
		return exitFailed
	}
	return 0
}

func say(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "kubetest2-coven: "+format+"\n", args...)
}
