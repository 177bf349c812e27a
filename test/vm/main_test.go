//go:build cluster

package vm

import (
	"fmt"
	"os"
	"testing"

	h "coven/test/harness"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == nestedRole {
		if err := runNested(os.Args[2]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	h.Main(m)
}
