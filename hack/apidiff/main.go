// Command apidiff lists the incompatible changes between two checkouts, in the packages that users can import.
//
// The command of that name in golang.org/x/exp exits with 0 whatever it finds, and takes a type
// that moved and left an alias for a different one.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"go/types"
	"log"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: apidiff RELEASE_DIR CHECKOUT_DIR")
	}
	released, releasedErr := load(os.Args[1])
	current, currentErr := load(os.Args[2])
	if err := errors.Join(releasedErr, currentErr); err != nil {
		log.Fatal(err)
	}
	if changes := incompatible(released, current); len(changes) > 0 {
		log.Fatalf("These changes break programs that use the last release; keep the released form beside the new one:\n%s", strings.Join(changes, "\n"))
	}
}

// load returns the importable packages by path.
func load(dir string) (map[string]*types.Package, error) {
	loaded, err := packages.Load(&packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedTypes}, "./resolver/...", "./webhook/...")
	if err != nil {
		return nil, err
	}
	if packages.PrintErrors(loaded) > 0 || len(loaded) == 0 {
		return nil, fmt.Errorf("cannot load the packages in %s", dir)
	}
	importable := map[string]*types.Package{}
	for _, p := range loaded {
		if !slices.Contains(strings.Split(p.PkgPath, "/"), "internal") {
			importable[p.PkgPath] = p.Types
		}
	}
	return importable, nil
}

func incompatible(released, current map[string]*types.Package) (changes []string) {
	moved := movedTypes(current)
	for _, path := range slices.Sorted(maps.Keys(released)) {
		if current[path] == nil {
			changes = append(changes, path+": removed")
			continue
		}
		for _, change := range apidiff.Changes(released[path], current[path]).Changes {
			if !change.Compatible && !onlyMoved(change.Message, path, moved) {
				changes = append(changes, path+": "+change.Message)
			}
		}
	}
	return changes
}

// movedTypes maps the full name of each alias to that of the type it stands for.
// webhook/released_test.go checks those types' methods and fields.
func movedTypes(current map[string]*types.Package) map[string]string {
	moved := map[string]string{}
	for _, p := range current {
		for _, name := range p.Scope().Names() {
			if object, ok := p.Scope().Lookup(name).(*types.TypeName); ok && object.IsAlias() {
				moved[p.Path()+"."+name] = types.Unalias(object.Type()).String()
			}
		}
	}
	return moved
}

var (
	changedType = regexp.MustCompile(`^\S+: changed from (.+) to (.+)$`)
	typeName    = regexp.MustCompile(`\w[\w./-]*`)
)

// onlyMoved reports whether a change in a package names the same type twice, once aliases are followed.
func onlyMoved(message, path string, moved map[string]string) bool {
	follow := func(text string) string {
		return typeName.ReplaceAllStringFunc(text, func(name string) string {
			return cmp.Or(moved[name], moved[path+"."+name], name)
		})
	}
	sides := changedType.FindStringSubmatch(message)
	return sides != nil && (follow(sides[1]) != sides[1] || follow(sides[2]) != sides[2]) && follow(sides[1]) == follow(sides[2])
}
