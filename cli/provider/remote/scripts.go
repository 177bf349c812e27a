package remote

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"coven/cli/provider"
	"coven/cli/provider/ssh"
	"coven/shared/host"
)

// These run on hosts that may have no agent yet, or one of any version.
var (
	//go:embed scripts/facts.sh
	factsScript string
	//go:embed scripts/claim.sh
	claimScript string
	//go:embed scripts/if-claimed.sh
	ifClaimedScript string
	//go:embed scripts/uninstall.sh
	uninstallScript string
	//go:embed scripts/erase.sh
	eraseScript string
	//go:embed scripts/halt.sh
	haltScript string
	//go:embed scripts/relay.sh
	relayScript string
	//go:embed scripts/apt-install.sh
	aptInstallScript string
	//go:embed scripts/size.sh
	sizeScript string
	//go:embed scripts/connect.sh
	connectScript string
)

// stepTimeout bounds a command, the installing of packages included.
const stepTimeout = 15 * time.Minute

// sudoNoise is a warning, after which sudo goes on.
var sudoNoise = regexp.MustCompile(`(?m)^sudo: unable to resolve host.*\n`)

// sh is the command line that runs a script with arguments.
func sh(script string, args ...string) []string {
	return append([]string{"sh", "-c", script, "sh"}, args...)
}

// run runs a command as root. An error holds what it last printed.
func run(ctx context.Context, c *ssh.Client, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	err := c.Exec(ctx, provider.Command{Args: args, Stdout: &stdout, Stderr: &stderr})
	if _, ran := errors.AsType[*provider.ExitError](err); ran {
		words := host.LastLines(sudoNoise.ReplaceAllString(stderr.String(), ""), 3)
		if strings.Contains(words, "sudo") {
			return "", fmt.Errorf("%s cannot become root (%s); log in as root, or install sudo and give the user NOPASSWD: ALL", c.Target, words)
		}
		return "", fmt.Errorf("on %s: %w: %s", c.Target, err, words)
	}
	return stdout.String(), err
}
