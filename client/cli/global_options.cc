#include "client/cli/global_options.h"

#include <fstream>
#include <sstream>
#include <string>

namespace gpukeeper::cli {

void AddGlobalOptions(const Command& program, GlobalOptions& options) {
  CLI::App& app = program.app();
  app.add_option(
         "-s,--server", options.connection.address,
         "HOST:PORT or a socket's path. By default $GPUKEEPER_SERVER, or else the local daemon")
      ->type_name("ADDRESS");
  app.add_flag("--json", options.json, "Print the daemon's response in the Protobuf JSON mapping");
  app.add_option("--reason", options.connection.reason,
                 "Why you make a change, for the event history")
      ->type_name("TEXT");
  program.Duration(
      "--timeout", [&](std::chrono::milliseconds timeout) { options.connection.timeout = timeout; },
      "For each call to the daemon (default 60s)");

  app.add_option_function<std::string>(
         "--tls-dir", [&](const std::string& folder) { options.tls().dir = folder; },
         "A folder with your tls.crt and tls.key, and ca.crt. By default $GPUKEEPER_TLS_DIR")
      ->type_name("FOLDER")
      ->group("TLS");
  app.add_flag_callback(
         "--tls", [&] { options.tls(); }, "Use TLS. Each other option here implies it")
      ->group("TLS");
  const auto add_pem = [&](const std::string& name, std::string TlsOptions::* field,
                           const std::string& help) {
    const auto read = [&options, name, field](const std::string& path) {
      std::ostringstream text;
      if (!(text << std::ifstream(path).rdbuf()))
        throw CLI::ValidationError(name, "'" + path + "' is missing, empty or unreadable");
      options.tls().*field = text.str();
    };
    app.add_option_function<std::string>(name, read, help)->type_name("FILE")->group("TLS");
  };
  add_pem("--tls-ca", &TlsOptions::ca_pem,
          "Who signed the server's certificate. By default, the system's authorities");
  add_pem("--tls-cert", &TlsOptions::certificate_pem, "Your certificate, for mutual TLS");
  add_pem("--tls-key", &TlsOptions::private_key_pem, "Its private key");
  app.add_option_function<std::string>(
         "--tls-server-name", [&](const std::string& name) { options.tls().server_name = name; },
         "The name in the server's certificate (default gpukeeper)")
      ->type_name("NAME")
      ->group("TLS");
}

}  // namespace gpukeeper::cli
