// Command fetch downloads the packages that the tests' hosts install. Given the
// path of coven-provider-qemu, it also has that build the images of the tests' VMs.
package main

import (
	"context"
	"log"
	"os"
	"os/exec"
	"strings"

	"coven/shared/storage"
	"coven/test/debian13"
	"coven/test/hosts"
)

func main() {
	if _, err := hosts.Packages(context.Background()); err != nil {
		log.Fatal(err)
	}
	if _, err := hosts.RouterPackages(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Only the tests that need it fail without it.
	if _, err := debian13.Nft(context.Background()); err != nil {
		log.Print(err)
	}
	if _, err := debian13.Crun(context.Background()); err != nil {
		log.Print(err)
	}
	for _, program := range os.Args[1:] {
		for _, packages := range []string{strings.Join(storage.ClientPackages(), ","), hosts.SELinuxPackages} {
			cmd := exec.Command(program, "image")
			cmd.Env, cmd.Stderr = append(os.Environ(), "COVEN_QEMU_PACKAGES="+packages), os.Stderr
			if err := cmd.Run(); err != nil {
				log.Fatal(err)
			}
		}
	}
}
