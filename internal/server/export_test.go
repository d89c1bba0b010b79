package server

import (
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
)

// Methods lists what the gRPC server itself has, as /SERVICE/METHOD.
func (s *Server) Methods() (methods []string) {
	for service, info := range s.grpc.GetServiceInfo() {
		for _, method := range info.Methods {
			methods = append(methods, "/"+service+"/"+method.Name)
		}
	}
	slices.Sort(methods)
	return methods
}

// Patterns lists the HTTP routes. It reads the muxes' own trees, which no way of adding a route can avoid.
func (s *Server) Patterns() []string {
	return slices.Sorted(maps.Keys(addPatterns(map[string]bool{}, reflect.ValueOf(s.routes))))
}

func addPatterns(found map[string]bool, v reflect.Value) map[string]bool {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		addPatterns(found, v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			addPatterns(found, v.Index(i))
		}
	case reflect.Map:
		for entries := v.MapRange(); entries.Next(); {
			addPatterns(found, entries.Value())
		}
	case reflect.Struct:
		if v.Type().PkgPath() != "net/http" {
			break
		} else if v.Type().Name() == "pattern" {
			found[v.FieldByName("str").String()] = true
			break
		}
		for i := range v.NumField() {
			addPatterns(found, v.Field(i))
		}
	}
	return found
}

// AddUnguarded adds a route as a careless change would.
func (s *Server) AddUnguarded(pattern string, handler http.HandlerFunc) {
	s.routes.Handle(pattern, handler)
}

// HasRule reports whether a cluster knows where to run a method, as Methods gives it, or a route.
func HasRule(method string) bool {
	if service, name, isRPC := strings.Cut(strings.TrimPrefix(method, "/"), "/"); isRPC && strings.Contains(service, ".") {
		method = service + "." + name
	}
	_, found := ruleFor(method)
	return found
}
