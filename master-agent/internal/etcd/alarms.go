package etcd

import (
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// AlarmKind is what an alarm is about.
type AlarmKind = pb.AlarmType

// While any member has an alarm, the whole cluster refuses writes.
const (
	// NoSpace is raised by a member whose database has reached its quota.
	NoSpace = pb.AlarmType_NOSPACE
	// Corrupt is raised when members hold different data. It stops reads too.
	Corrupt = pb.AlarmType_CORRUPT
)

// ErrFull is what a write fails with while the NoSpace alarm is raised.
var ErrFull = rpctypes.ErrNoSpace

// Alarm is one member's alarm.
type Alarm struct {
	Member uint64
	Kind   AlarmKind
}

// Alarms lists the alarms of some kinds that are raised. It needs a quorum.
func (c *Client) Alarms(ctx context.Context, kinds ...AlarmKind) ([]Alarm, error) {
	list, err := call(ctx, c.v3.AlarmList)
	if err != nil {
		return nil, err
	}
	var alarms []Alarm
	for _, a := range list.Alarms {
		if slices.Contains(kinds, a.Alarm) {
			alarms = append(alarms, Alarm{a.MemberID, a.Alarm})
		}
	}
	return alarms, nil
}

// Disarm ends alarms.
func (c *Client) Disarm(ctx context.Context, alarms []Alarm) error {
	return c.setAlarms(ctx, pb.AlarmRequest_DEACTIVATE, alarms)
}

func (c *Client) setAlarms(ctx context.Context, action pb.AlarmRequest_AlarmAction, alarms []Alarm) error {
	for _, a := range alarms {
		_, err := call(ctx, func(ctx context.Context) (*pb.AlarmResponse, error) {
			request := &pb.AlarmRequest{Action: action, MemberID: a.Member, Alarm: a.Kind}
			return clientv3.RetryMaintenanceClient(c.v3, c.v3.ActiveConnection()).Alarm(ctx, request)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// fullTries allows for other masters that raise the alarm again in the middle of a write.
const fullTries = 3

// writeEvenIfFull makes one of Coven's own writes. If etcd is full, it disarms the
// alarm for just that write, which then goes into the reserve below the quota.
// etcd may apply a write and still answer ErrFull, so write must be safe to repeat.
func writeEvenIfFull[T any](ctx context.Context, c *Client, write func(context.Context) (T, error)) (T, error) {
	answer, err := call(ctx, write)
	for try := 0; try < fullTries && errors.Is(err, ErrFull); try++ {
		if s, failed := c.Status(ctx); failed != nil || s.Bytes >= s.Quota {
			break
		}
		alarms, failed := c.Alarms(ctx, NoSpace)
		if failed != nil {
			break
		}
		if c.Disarm(ctx, alarms) == nil {
			answer, err = call(ctx, write)
		}
		// If this fails, etcd raises the alarm itself once the reserve is used up.
		_ = c.setAlarms(context.WithoutCancel(ctx), pb.AlarmRequest_ACTIVATE, alarms)
	}
	return answer, err
}
