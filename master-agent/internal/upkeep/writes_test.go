package upkeep

import (
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"coven/master-agent/internal/etcd"
	"coven/shared/health"
)

func TestAnEtcdThatIsAwayHasNotRefusedAWrite(t *testing.T) {
	for err, want := range map[error]health.Severity{
		etcd.ErrNoAnswer:     health.SeverityWaiting,
		rpctypes.ErrNoLeader: health.SeverityWaiting,
		status.Error(codes.Unavailable, "error reading from server: EOF"):         health.SeverityWaiting,
		rpctypes.ErrRequestTooLarge:                                               health.SeverityError,
		status.Error(codes.ResourceExhausted, "received message larger than max"): health.SeverityError,
	} {
		if got := notWritable(err).Severity; got != want {
			t.Errorf("%v: got %s, want %s", err, got, want)
		}
	}
}
