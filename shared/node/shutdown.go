package node

import (
	"context"
	"fmt"
	"time"

	"github.com/godbus/dbus/v5"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
)

const (
	codeShutdownGrace health.Code = "shutdown-grace-unavailable"

	// logindOverride is written by the kubelet, when logind allows less time than it needs.
	logindOverride = "/etc/systemd/logind.conf.d/99-kubelet.conf"

	logindTimeout = 5 * time.Second
	logindRecheck = time.Minute
)

// gracefulShutdown is the phase that says when the machine cannot give pods their
// shutdownGracePeriod. The kubelet needs systemd-logind for that, and only logs an error without it.
func gracefulShutdown() phase.Phase {
	var checked recheck
	return phase.Phase{
		Name: "shutdown", Summary: "With a shutdownGracePeriod: check that systemd-logind can hold up a shutdown", NonBlocking: true, Renders: true,
		Run: func(ctx context.Context, p *phase.Pass) error {
			// The profile's period is no reason to refuse a change. A container's host decides how that is stopped.
			if !setsShutdownGrace(p.Spec.Kubelet(p.Self.Unit.App())) && (p.Planning || host.InContainer()) {
				return nil
			}
			want := shutdownGrace(p.Read(KubeletConfig))
			if want == 0 {
				return nil
			}
			if p.Planning {
				// A node that has the setting already must still take other changes.
				if want == shutdownGrace(host.Content(KubeletConfig)) {
					return nil
				}
				_, err := inhibitDelay(ctx)
				return err
			}
			err := checked.every(logindRecheck, want.String(), func() error {
				delay, err := inhibitDelay(ctx)
				if err == nil && delay < want {
					err = fmt.Errorf("systemd-logind holds up a shutdown for %s, less than the kubelet's shutdownGracePeriod of %s; "+
						"raise InhibitDelayMaxSec in the last file that sets it, see: systemd-analyze cat-config systemd/logind.conf", delay, want)
				}
				return err
			})
			if err != nil {
				p.Report(health.Warning(codeShutdownGrace, "%v", err))
			}
			return nil
		},
	}
}

// shutdownGrace is how long a kubelet with that configuration holds up a shutdown.
func shutdownGrace(config []byte) time.Duration {
	var c kubeletconfig.KubeletConfiguration
	if yaml.Unmarshal(config, &c) != nil {
		return 0
	}
	total := c.ShutdownGracePeriod.Duration
	for _, group := range c.ShutdownGracePeriodByPodPriority {
		total += time.Duration(group.ShutdownGracePeriodSeconds) * time.Second
	}
	return total
}

// inhibitDelay asks logind, as the kubelet does, for how long a shutdown may be held up.
func inhibitDelay(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, logindTimeout)
	defer cancel()
	var microseconds uint64
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err == nil {
		defer func() { _ = bus.Close() }()
		err = bus.Object("org.freedesktop.login1", "/org/freedesktop/login1").
			CallWithContext(ctx, "org.freedesktop.DBus.Properties.Get", 0, "org.freedesktop.login1.Manager", "InhibitDelayMaxUSec").Store(&microseconds)
	}
	if err != nil {
		return 0, fmt.Errorf("the kubelet's shutdownGracePeriod cannot work, since systemd-logind does not run (%w); "+
			"start it with: systemctl unmask systemd-logind && systemctl start dbus systemd-logind, or set it to 0s in %s", err, catalog.OptKubeletConfig)
	}
	return time.Duration(min(microseconds, 1<<50)) * time.Microsecond, nil
}
