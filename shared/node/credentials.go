package node

import (
	"context"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/node/kubeadm"
)

func (n *Node) credentials(ctx context.Context, p *phase.Pass) error {
	sign := n.Sign
	if sign == nil {
		sign = n.Client.Signer(p.View)
	}
	client, err := n.Credentials.Renew(ctx, p, api.KubeletClient, sign)
	if err != nil {
		return err
	}
	serving, err := n.Credentials.Renew(ctx, p, api.KubeletServing, sign)
	if err != nil {
		return err
	}
	kubeconfig, err := client.Kubeconfig(p.View.Model, kubeadm.ProxyAddress())
	if err != nil {
		return err
	}
	return p.Write(
		host.Public(caPath, []byte(client.CA)),
		host.Secret(kubeletKubeconfig, kubeconfig),
		host.Secret(servingKey, []byte(serving.Key)),
		host.Public(servingCert, []byte(serving.Certificate)),
	)
}
