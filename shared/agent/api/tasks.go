package api

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"coven/shared/catalog"
	"coven/shared/host"
)

const (
	// TasksPath starts an action by its name, and shows or cancels the task by its number.
	TasksPath = "/v1/tasks/"
	// ResultsPath is where an e2e unit serves the file that the query's "path" names.
	ResultsPath = "/v1/results"

	// SuiteDir holds an e2e unit's files of a payload with upstream's tests.
	SuiteDir = host.Root + "/suite"
)

// Task is an action that runs with no caller waiting.
type Task struct {
	Number  int       `json:"number"`
	Action  string    `json:"action"`
	Started time.Time `json:"started"`
	// Log has the latest lines, and Dropped counts those before them.
	Log     []Event `json:"log,omitempty"`
	Dropped int     `json:"dropped,omitempty"`
	// Cancelled is set from when the task was told to stop, or lost its agent.
	Cancelled bool `json:"cancelled,omitempty"`
	// Outcome is nil until Ended.
	Outcome *Outcome  `json:"outcome,omitempty"`
	Ended   time.Time `json:"ended,omitzero"`
}

// StartTask starts an action that goes on without the caller.
func (c *Client) StartTask(ctx context.Context, peer Peer, action string, args catalog.Args) (Task, error) {
	return call[Task](ctx, c, peer, http.MethodPost, TasksPath+url.PathEscape(action), args)
}

// Task asks a unit for one of its tasks. Zero stands for the newest.
func (c *Client) Task(ctx context.Context, peer Peer, number int) (Task, error) {
	return call[Task](ctx, c, peer, http.MethodGet, TasksPath+strconv.Itoa(number), nil)
}

// CancelTask tells a task to stop, and does not wait for it.
func (c *Client) CancelTask(ctx context.Context, peer Peer, number int) (Task, error) {
	return call[Task](ctx, c, peer, http.MethodDelete, TasksPath+strconv.Itoa(number), nil)
}

// Result opens a file that an e2e unit's results name.
func (c *Client) Result(ctx context.Context, peer Peer, path string) (io.ReadCloser, error) {
	return c.Open(ctx, peer, http.MethodGet, ResultsPath+"?"+url.Values{"path": {path}}.Encode(), nil)
}
