// Command fetch downloads the Prometheus that the tests of monitoring run.
package main

import (
	"context"
	"log"

	"coven/test/monitoring"
)

func main() {
	if _, err := monitoring.Programs(context.Background()); err != nil {
		log.Fatal(err)
	}
}
