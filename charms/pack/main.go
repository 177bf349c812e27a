// Command pack writes the charms, the payload and the bundles into a folder.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"

	"coven/charms"
	"coven/shared/payload"
	"coven/shared/sbom"
	"coven/shared/version"
)

func main() {
	b := charms.Build{Version: version.Version}
	b.Licences = func(title string, programs []string) ([]byte, error) {
		return sbom.ProgramLicences(context.Background(), title, programs)
	}
	flag.StringVar(&b.Programs, "programs", "bin", "the folder of dispatch and the agents")
	flag.StringVar(&b.Arch, "arch", runtime.GOARCH, "what they were built for")
	source := flag.String("payload", "", "the payload's folder")
	out := flag.String("out", "dist/charms", "the folder to fill")
	flag.Parse()
	p, err := payload.Open(*source)
	if err == nil {
		err = b.WriteFolder(*out, p)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "ERROR", err)
		os.Exit(1)
	}
	fmt.Printf("Packed. Next: cd %s && juju deploy ./core.yaml\n", *out)
}
