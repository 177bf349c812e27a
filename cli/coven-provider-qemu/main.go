// Command coven-provider-qemu makes a model's machines as QEMU VMs on this host.
// docs/qemu.md describes it.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"coven/cli/coven-provider-qemu/internal/image"
	"coven/cli/coven-provider-qemu/internal/vm"
	"coven/cli/provider/local"
	"coven/cli/provider/plugin"
	"coven/shared/payload/build"
)

const usage = `usage: coven-provider-qemu create|list|destroy <REQUEST   as "coven deploy --provider qemu" runs it
       coven-provider-qemu image                          build the VMs' image, and print its folder`

var errUsage = errors.New(usage)

func main() {
	if len(os.Args) > 1 && os.Args[1] == local.HelperCommand {
		os.Exit(local.HelperMain(os.Args[2:]))
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdin, os.Stdout)
	stop()
	if err == nil {
		return
	}
	say(err.Error())
	if errors.Is(err, errUsage) {
		os.Exit(2)
	}
	os.Exit(1)
}

func say(line string) { _, _ = fmt.Fprintln(os.Stderr, line) }

func run(ctx context.Context, args []string, in io.Reader, out io.Writer) error {
	if len(args) != 1 {
		return errUsage
	}
	switch verb := plugin.Verb(args[0]); verb {
	case plugin.Create, plugin.List, plugin.Destroy:
		var req plugin.Request
		if err := json.NewDecoder(in).Decode(&req); err != nil {
			return fmt.Errorf("cannot read a JSON request from standard input: %w", err)
		}
		machines, err := serve(ctx, verb, req)
		if err != nil {
			return err
		}
		// No machines are an empty list, and not null.
		return json.NewEncoder(out).Encode(plugin.Answer{Machines: append([]plugin.Machine{}, machines...)})
	case "image":
		img, err := findImage()
		if err != nil {
			return err
		}
		if err := img.Build(ctx, say); err != nil {
			return err
		}
		_, err = fmt.Fprintln(out, img.Dir)
		return err
	}
	return errUsage
}

func serve(ctx context.Context, verb plugin.Verb, req plugin.Request) ([]plugin.Machine, error) {
	if req.Version != plugin.Version {
		return nil, fmt.Errorf("the request has version %d, and this program knows only %d; use the one that came with your coven", req.Version, plugin.Version)
	}
	fleet, err := vm.Open(req.Model, say)
	switch {
	case err != nil:
		return nil, err
	case verb == plugin.List:
		return fleet.List()
	case verb == plugin.Destroy && req.All:
		return nil, fleet.DestroyAll(ctx)
	case verb == plugin.Destroy:
		return nil, fleet.Destroy(ctx, req.ID)
	case req.Machine == nil:
		return nil, errors.New("the request names no machine to create")
	}
	img, err := findImage()
	if err != nil {
		return nil, err
	}
	m, err := fleet.Create(ctx, *req.Machine, img, os.Getenv("COVEN_QEMU_BRIDGE"))
	if err != nil {
		return nil, fmt.Errorf("cannot create machine %s: %w", req.Machine.ID, err)
	}
	return []plugin.Machine{m}, nil
}

func findImage() (image.Image, error) {
	cache, err := build.DefaultCache()
	if err != nil {
		return image.Image{}, err
	}
	return image.Find(cache, strings.Fields(strings.ReplaceAll(os.Getenv("COVEN_QEMU_PACKAGES"), ",", " ")))
}
