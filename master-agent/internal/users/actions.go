package users

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"coven/master-agent/internal/authority"
	"coven/shared/access"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/pki"
)

// Actions lists the master's actions on who has access.
func (s *Service) Actions() map[string]agent.Action {
	return map[string]agent.Action{
		catalog.ActAddUser: s.addUser, catalog.ActRemoveUser: s.removeUser, catalog.ActUsers: s.listUsers,
		catalog.ActOperators: s.listOperators, catalog.ActGetKubeconfig: s.getKubeconfig,
	}
}

func (s *Service) addUser(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
	u, err := s.add(ctx, args[catalog.ParamName], ledger.Rights{
		Role: catalog.UserRole(args[catalog.ParamRole]), Namespaces: args.List(catalog.ParamNamespace), Groups: args.List(catalog.ParamGroup),
	})
	if err != nil {
		return nil, err
	}
	return api.Results{"name": u.Name, "rights": u.Describe(), "identity": u.Identity()}, nil
}

func (s *Service) removeUser(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
	if err := s.remove(ctx, args[catalog.ParamName]); err != nil {
		return nil, err
	}
	return api.Results{"name": args[catalog.ParamName], "status": "removed"}, nil
}

func (s *Service) listUsers(context.Context, catalog.Args, func(string)) (api.Results, error) {
	var lines []string
	for _, u := range access.Users(s.Unit.Replica.Ledger()) {
		lines = append(lines, fmt.Sprintf("%s  %s  %s  %s", u.Name, u.Describe(), u.Identity, describeAdded(u.Added)))
	}
	return listing("users", lines, "none"), nil
}

func (s *Service) listOperators(context.Context, catalog.Args, func(string)) (api.Results, error) {
	var lines []string
	for _, o := range ledger.NamedOperators(s.Unit.Replica.Ledger()) {
		lines = append(lines, fmt.Sprintf("%s  %s  %s", o.Key, o.Name, describeAdded(o.Added)))
	}
	return listing("operators", lines, "whoever may write to the Juju model; see: juju show-model"), nil
}

func describeAdded(at ledger.Stamp) string {
	if at.Time.IsZero() {
		return ""
	}
	return "added " + at.Time.Format(time.RFC3339) + " by " + at.By
}

func listing(key string, lines []string, ifNone string) api.Results {
	if lines == nil {
		return api.Results{key: ifNone}
	}
	return api.Results{key: strings.Join(lines, "\n")}
}

// getKubeconfig returns a path, since results are logged and a key must not be.
func (s *Service) getKubeconfig(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
	keys, err := s.Secrets.Founded()
	if err != nil {
		return nil, err
	}
	r, path, err := s.requestOf(ctx, args)
	if err != nil {
		return nil, err
	}
	l := s.Unit.Replica.Ledger()
	subject, life, err := authority.ForOperator(l, agent.CallerOf(ctx).OperatorKey, r)
	if err != nil {
		return nil, err
	}
	credential, err := keys.Authority().Kubernetes.Credential(subject, life)
	if err != nil {
		return nil, err
	}
	cert, err := pki.Parse(credential.Certificate)
	if err != nil {
		return nil, err
	}
	server := s.Unit.Replica.Grant().APIServer().String()
	if endpoint := l.Spec.Cluster().SharedEndpoint(); endpoint.Host != "" {
		server = endpoint.String()
	}
	data, err := credential.Kubeconfig(l.Model, server)
	if err != nil {
		return nil, err
	}
	s.Unit.Log.Info("sign a certificate", "purpose", r.Purpose, "user", subject.User, "by", agent.StampOf(ctx).By)
	return api.Results{"path": path, "server": "https://" + server, "identity": subject.User, "expires": cert.NotAfter.Format(time.RFC3339)}, host.Secret(path, data).Write()
}

// requestOf returns the certificate that the action is to make, and the file for its kubeconfig.
func (s *Service) requestOf(ctx context.Context, args catalog.Args) (r api.CertificateRequest, path string, err error) {
	if r.TTL, err = catalog.ParseTTL(args[catalog.ParamTTL]); err != nil {
		return r, "", err
	}
	if name := args[catalog.ParamUser]; name != "" {
		r.Purpose, r.User = api.User, name
		return r, s.Unit.Path("users", name, "kubeconfig"), catalog.CheckPersonName(name)
	}
	if r.Purpose = api.Admin; agent.CallerOf(ctx).OperatorKey == (ledger.Key{}) {
		// Juju and root have no name of their own. They get a user, so that their kubeconfigs can be revoked too.
		r.Purpose, r.User, r.TTL = api.User, agent.StampOf(ctx).By+"-admin", cmp.Or(r.TTL, catalog.MaxTTL)
		if u, missing := s.Unit.Replica.Ledger().Access.User(r.User); missing != nil || u.Role != catalog.ClusterAdmin {
			_, err = s.add(ctx, r.User, ledger.Rights{Role: catalog.ClusterAdmin})
		}
	}
	return r, s.Unit.Path("kubeconfig"), err
}
