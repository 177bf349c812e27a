package master

import (
	"context"

	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/node/kubeadm"
	"coven/shared/payload"
	"coven/shared/spec"
	"coven/templates"
)

// controlPlane is what the options make of a master's static pods.
type controlPlane struct {
	config kubeadm.Config
	// files are installed before the pods. Each is in optionsDir, where all else is removed.
	files []podFile
}

// podFile is a file that static pods read as they start.
type podFile struct {
	host.File
	// pods restart when it changes.
	pods []string
}

const optionsDir = kubeadm.Dir + "/options"

func (m *master) controlPlane(ctx context.Context, p *phase.Pass, manifest payload.Manifest) (controlPlane, error) {
	held, err := m.need()
	if err != nil {
		return controlPlane{}, err
	}
	options := p.Spec.ControlPlane()
	secrets, err := m.Values(ctx, p, options.AuditWebhook, options.Files)
	if err != nil {
		return controlPlane{}, err
	}
	return renderControlPlane(kubeadm.New(p.View.Model, p.Cluster, manifest, p.Self.Node, p.Self.Address).On(m.CRI().Endpoint()), p.Spec, secrets, held.EncryptionKey)
}

// addonValues reads what the add-ons need from a spec's master application.
func addonValues(s spec.Spec, sharedKernel, oneNode bool) templates.Values {
	c := s.Cluster()
	return templates.Values{
		DNSAddress: c.DNSAddress(), DNSDomain: c.DNSDomain, PodRange: c.PodRange,
		APIServer: "https://" + kubeadm.ProxyAddress(), SharedKernel: sharedKernel, OneNode: oneNode,
		Metrics: s.Metrics(), HostNft: s.HostNft(), Options: s.Addons(),
	}
}
