// Command fetch downloads the packages that the tests' hosts install.
package main

import (
	"context"
	"log"

	"coven/test/hosts"
)

func main() {
	if _, err := hosts.Packages(context.Background()); err != nil {
		log.Fatal(err)
	}
}
