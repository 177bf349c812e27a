package checks

import (
	"context"
	"fmt"
	"strings"
)

// These checks cover the streams from the API server through a kubelet to a pod.

// greeting is what a toolbox says before its host name, which is the pod's name.
const greeting = "Hello from "

func (r *run) readLogs(ctx context.Context, p pod) error {
	log, err := r.remote.logs(ctx, p)
	if err != nil {
		return fmt.Errorf("cannot read the log of pod %s: %w", p.name, err)
	}
	if !strings.Contains(log, p.name+" is serving") {
		return fmt.Errorf("the log of pod %s lacks its start line: %.200q", p.name, log)
	}
	return nil
}

func (r *run) echo(ctx context.Context, p pod) error {
	input := p.namespace + "/" + p.name + "\n"
	output, err := r.remote.exec(ctx, p, input, "cat")
	if err != nil {
		return fmt.Errorf("cannot exec in pod %s: %w", p.name, err)
	}
	if output != input {
		return fmt.Errorf("a command in pod %s was given %q and echoed %.200q", p.name, input, output)
	}
	return nil
}

func (r *run) forwardPort(ctx context.Context, p pod) error {
	body, err := r.remote.forward(ctx, p)
	if err != nil {
		return fmt.Errorf("cannot forward a port to pod %s: %w", p.name, err)
	}
	if strings.TrimSpace(body) != greeting+p.name {
		return fmt.Errorf("a port forwarded to pod %s answered %.200q", p.name, body)
	}
	return nil
}
