{{/* A container's image and imagePullPolicy. */}}
{{- define "gpukeeper.image" -}}
{{- $image := .Values.image }}
{{- include "gpukeeper.checkRepository" (list $image.repository "image.repository") }}
{{- if has (kindOf $image.tag) (list "float64" "bool") }}
{{- fail (printf "YAML reads image.tag as %v and not as text, which turns 1.0 into 1 and 1.10 into 1.1. Put it in quotes, or use --set-string." $image.tag) }}
{{- end }}
{{- $tag := toString $image.tag | default .Chart.AppVersion }}
{{- $suffix := print ":" $tag }}
{{- if regexMatch "^(@|sha(256|512):)" $tag }}
{{- $suffix = print "@" (trimPrefix "@" $tag) }}
{{- end }}
{{- include "gpukeeper.checkTagAndDigest" (list $suffix "image.tag") -}}
image: {{ print $image.repository $suffix | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* A pod's imagePullSecrets, as a list. */}}
{{- define "gpukeeper.pullSecrets" -}}
{{- $secrets := list }}
{{- range .Values.image.pullSecrets }}
{{- $secrets = append $secrets (kindIs "map" . | ternary . (dict "name" .)) }}
{{- end }}
{{- with $secrets }}{{ toYaml . }}{{ end }}
{{- end }}

{{/* Takes (list REFERENCE NAME), and fails unless that is a valid image reference. */}}
{{- define "gpukeeper.checkReference" }}
{{- $suffix := regexFind "(:[^/@]*)?(@.*)?$" (first .) }}
{{- include "gpukeeper.checkRepository" (list (trimSuffix $suffix (first .)) (last .)) }}
{{- include "gpukeeper.checkTagAndDigest" (list $suffix (last .)) }}
{{- end }}

{{/* Takes (list REPOSITORY NAME). */}}
{{- define "gpukeeper.checkRepository" }}
{{- $text := first . }}
{{- $label := "[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?" }}
{{- /* The first part is a host only if it has a dot or a port. */}}
{{- $host := printf `^(%s(\.%s)+(:[0-9]+)?|%s:[0-9]+|\[[0-9a-fA-F:]+\](:[0-9]+)?)/` $label $label $label }}
{{- $path := regexReplaceAll $host $text "" }}
{{- $part := "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*" }}
{{- $fault := "" }}
{{- if regexMatch `\s` $text }}
{{- $fault = "has white space. Remove it" }}
{{- else if contains "://" $text }}
{{- $fault = "starts with a scheme. Begin with the registry's host" }}
{{- else if hasSuffix "/" $text }}
{{- $fault = "ends with a slash. End it with the image's name" }}
{{- else if regexMatch "[:@][^/]*$" $path }}
{{- $fault = "has a tag or a digest. Those go in image.tag" }}
{{- else if ne $path (lower $path) }}
{{- $fault = "has upper case, which registries allow only in the host's name" }}
{{- else if gt (len $text) 237 }}
{{- /* The limit is 255, once a runtime has put its default registry in front. */}}
{{- $fault = "is too long" }}
{{- else if or (regexMatch "^[0-9a-f]{64}$" $text) (not (regexMatch (printf "^%s(/%s)*$" $part $part) $path)) }}
{{- $fault = "is not a name such as registry.example/team/gpukeeper" }}
{{- end }}
{{- if $fault }}
{{- fail (printf "%s %q %s." (last .) $text $fault) }}
{{- end }}
{{- end }}

{{/* Takes (list SUFFIX NAME), where SUFFIX is what follows the repository. */}}
{{- define "gpukeeper.checkTagAndDigest" }}
{{- $tag := regexFind "^[^@]*" (first .) }}
{{- $digest := trimPrefix $tag (first .) }}
{{- if not (regexMatch `^(:\w[\w.-]{0,127})?$` $tag) }}
{{- fail (printf "%s has the tag %q. A tag is up to 128 letters, digits, _, . and -, and starts with neither . nor -." (last .) (trimPrefix ":" $tag)) }}
{{- end }}
{{- if not (regexMatch "^(@sha256:[0-9a-f]{64}|@sha512:[0-9a-f]{128})?$" $digest) }}
{{- fail (printf "%s has the digest %q. A digest is sha256: and 64 lower-case hexadecimal digits." (last .) (trimPrefix "@" $digest)) }}
{{- end }}
{{- end }}
