package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math"
	"strings"
	"sync"
	"time"
)

// finding is what probe learns of one target.
type finding struct {
	Target string `json:"target"`
	// Host is the name that the target greets with.
	Host string `json:"host,omitempty"`
	// Client is the source address that the target sees.
	Client string `json:"client,omitempty"`
	Error  string `json:"error,omitempty"`
}

// probe tests all targets at once. A target that fails is a finding, not an
// error, so that one exec reports on all of them.
func probe(ctx context.Context, args []string, out io.Writer) error {
	flags := flag.NewFlagSet("probe", flag.ContinueOnError)
	timeout := flags.Duration("timeout", defaultTimeout, "")
	size := flags.Int("bytes", 0, "")
	if err := parse(flags, args, 1, math.MaxInt); err != nil {
		return err
	}
	if *size < 0 || *size > maxBytes {
		return fmt.Errorf("-bytes must be from 0 to %d\n%w", maxBytes, errUsage)
	}
	want, err := io.ReadAll(pattern(*size))
	if err != nil {
		return err
	}
	findings := make([]finding, flags.NArg())
	var group sync.WaitGroup
	for i, target := range flags.Args() {
		findings[i].Target = target
		group.Go(func() {
			if err := findings[i].gather(ctx, want, *timeout); err != nil {
				findings[i].Error = err.Error()
			}
		})
	}
	group.Wait()
	encoder := json.NewEncoder(out)
	for _, f := range findings {
		if err := encoder.Encode(f); err != nil {
			return err
		}
	}
	return nil
}

func (f *finding) gather(ctx context.Context, want []byte, timeout time.Duration) error {
	base := "http://" + f.Target
	body, err := fetch(ctx, base+"/", "", timeout)
	if err != nil {
		return err
	}
	host, ok := strings.CutPrefix(strings.TrimSpace(string(body)), greeting)
	if !ok {
		return fmt.Errorf("%s is not a toolbox: it answered %.60q", f.Target, body)
	}
	f.Host = host
	if body, err = fetch(ctx, base+"/client", "", timeout); err != nil {
		return err
	}
	f.Client = strings.TrimSpace(string(body))
	if len(want) == 0 {
		return nil
	}
	if body, err = fetch(ctx, fmt.Sprintf("%s/bytes?n=%d", base, len(want)), "", timeout); err != nil {
		return fmt.Errorf("%w; small replies arrive, so compare the MTU of the pods with that of the path", err)
	}
	if !bytes.Equal(body, want) {
		return fmt.Errorf("the %d bytes from %s differ from the %d that were asked for", len(body), f.Target, len(want))
	}
	return nil
}
