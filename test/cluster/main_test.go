//go:build cluster

package cluster

import (
	"fmt"
	"os"
	"testing"

	h "coven/test/harness"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == asWorkerRole {
		if err := callAsWorker(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	h.Main(m)
}
