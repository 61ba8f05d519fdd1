package cluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
)

// A Stack is everything that keyfill needs around it, and keyfill once
// StartKeyfill has run.
type Stack struct {
	Kubernetes *Kubernetes
	Vault      *Vault
	Moto       *Moto
	Keyfill    *Keyfill

	// TokenFile holds a token of keyfill's ServiceAccount, as a Pod's volume
	// would. With it, Vault's Kubernetes role "keyfill" can read under "secret".
	TokenFile string

	// Binary is the keyfill that StartStack built. It has the race detector if this process has.
	Binary string
	// PlainBinary never has the race detector, so the memory limit applies to it.
	PlainBinary string
}

// StartStack builds keyfill, then starts Kubernetes with its controllers, Vault and moto.
func StartStack(ctx context.Context, dir string) (*Stack, error) {
	// Build first: a cold compile would starve the servers past their start timeout.
	binary, err := BuildKeyfill(ctx, dir)
	if err != nil {
		return nil, err
	}
	s := &Stack{Binary: binary, PlainBinary: binary, TokenFile: filepath.Join(filepath.Dir(binary), "token")}
	if raceEnabled {
		if s.Binary, err = buildWithRaceDetector(ctx, dir); err != nil {
			return nil, err
		}
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		s.Kubernetes, err = StartKubernetes(groupCtx, dir, KubernetesOptions{ControllerManager: true})
		return err
	})
	group.Go(func() (err error) {
		s.Moto, err = StartMoto(groupCtx, dir)
		return err
	})
	group.Go(func() (err error) {
		s.Vault, err = StartVault(groupCtx, dir)
		return err
	})
	if err = group.Wait(); err == nil {
		err = s.enableKubernetesAuth(ctx)
	}
	if err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

func (s *Stack) enableKubernetesAuth(ctx context.Context) error {
	for _, write := range []struct {
		path string
		body map[string]any
	}{
		{"sys/policies/acl/keyfill", map[string]any{"policy": `path "secret/data/*" { capabilities = ["read"] }
path "secret/metadata/*" { capabilities = ["list"] }`}},
		{"sys/auth/kubernetes", map[string]any{"type": "kubernetes"}},
		{"auth/kubernetes/config", map[string]any{
			"kubernetes_host":      s.Kubernetes.Config.Host,
			"kubernetes_ca_cert":   string(s.Kubernetes.Config.CAData),
			"token_reviewer_jwt":   s.Kubernetes.Config.BearerToken,
			"disable_local_ca_jwt": true,
		}},
		{"auth/kubernetes/role/keyfill", map[string]any{
			"bound_service_account_names":      KeyfillRelease,
			"bound_service_account_namespaces": KeyfillNamespace,
			"token_policies":                   "keyfill",
		}},
	} {
		if _, err := s.Vault.Client().Logical().WriteWithContext(ctx, write.path, write.body); err != nil {
			return fmt.Errorf("setting up Vault's Kubernetes auth: %w", err)
		}
	}
	return nil
}

// StartKeyfill installs the chart and starts keyfill, with credentials for moto.
// opts.Binary defaults to the one that StartStack built.
func (s *Stack) StartKeyfill(ctx context.Context, opts KeyfillOptions) (err error) {
	if opts.Binary == "" {
		opts.Binary = s.Binary
	}
	opts.Env = append(s.Moto.Env(), opts.Env...)
	if s.Keyfill, err = s.Kubernetes.InstallKeyfill(ctx, opts); err != nil {
		return err
	}
	token, err := s.Kubernetes.ServiceAccountToken(ctx, KeyfillNamespace, KeyfillRelease)
	if err != nil {
		return err
	}
	if err := os.WriteFile(s.TokenFile, []byte(token), 0o600); err != nil {
		return err
	}
	return s.Keyfill.Start(ctx)
}

// Stop ends everything at once. For a graceful exit, call Keyfill.Stop first.
func (s *Stack) Stop() {
	if s.Keyfill != nil {
		s.Keyfill.Kill()
	}
	if s.Kubernetes != nil {
		s.Kubernetes.Stop()
	}
	if s.Vault != nil {
		s.Vault.Stop()
	}
	if s.Moto != nil {
		s.Moto.Stop()
	}
}
