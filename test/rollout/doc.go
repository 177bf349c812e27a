// Package rollout tests plans, rollouts, renewals and upgrades on real machines.
package rollout
