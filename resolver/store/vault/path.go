package vault

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/internal/rest"
)

// builtIn are Vault's own mounts. Reading auth/token/lookup-self would give away keyfill's token.
var builtIn = []string{"auth", "cubbyhole", "identity", "sys"}

// Canonical refuses other spellings and does not repair them: a path is cleaned before it is
// sent, so team-a/../team-b/db would pass team-a's rule and read team-b's secret.
func (*backend) Canonical(path string) (string, error) {
	if err := checkPath(path); err != nil {
		return "", fmt.Errorf("%w: the path %w", store.ErrInvalid, err)
	}
	if !strings.Contains(path, "/") {
		return "", fmt.Errorf("%w: the path must be a mount and a secret in it, such as secret/app/db", store.ErrInvalid)
	}
	return path, nil
}

// Candidates allows for a mount that ends before any "data" segment, since a mount's own path
// can have several segments.
func (*backend) Candidates(path string) []string {
	candidates := []string{path}
	segments := strings.Split(path, "/")
	for i := 1; i < len(segments)-1; i++ {
		if segments[i] == "data" {
			candidates = append(candidates, strings.Join(slices.Concat(segments[:i], segments[i+1:]), "/"))
		}
	}
	return slices.Compact(candidates)
}

func checkPath(path string) error {
	if err := rest.CheckPath(path); err != nil {
		return err
	}
	if first, _, _ := strings.Cut(path, "/"); slices.Contains(builtIn, first) {
		return fmt.Errorf("is under Vault's own %s/, and only KV mounts are read", first)
	}
	return nil
}
