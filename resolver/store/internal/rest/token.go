package rest

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/internal/remote"
)

// ReadCredential returns the one token or key in a file, without the space around it.
func ReadCredential(file string) (string, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("%w: cannot read the credential file: %w", store.ErrUnavailable, err)
	}
	credential := strings.TrimSpace(string(content))
	if !IsToken(credential) {
		return "", fmt.Errorf("%w: the file %s must hold one token or key and nothing else", store.ErrUnavailable, file)
	}
	return credential, nil
}

// AccessToken reads the answer of an OAuth token endpoint.
func (a Answer) AccessToken() (token string, lifetime time.Duration, err error) {
	var grant struct {
		AccessToken string `json:"access_token"`
		ExpiresIn   int32  `json:"expires_in"`
	}
	if a.Decode(&grant) != nil || !IsToken(grant.AccessToken) {
		return "", 0, remote.ErrGarbled
	}
	return grant.AccessToken, time.Duration(grant.ExpiresIn) * time.Second, nil
}

// IsToken reports whether token can be sent in a header as a credential.
func IsToken(token string) bool {
	return token != "" && !strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' })
}
