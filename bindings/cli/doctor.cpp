// `ferrule doctor`
#include "abi/support/text.hpp"
#include "bindings/cli/commands.hpp"
#include "bindings/runtime/device.hpp"
#include "bindings/runtime/gpus.hpp"

#include <algorithm>
#include <iomanip>
#include <iostream>

namespace ferrule::cli {
namespace {

std::string describe(const DeviceProperties& device, std::string_view unit) {
  return concat(to_string(device.architecture), ", ", plural(device.sm_count, unit));
}

void run_doctor(const CommandLine& line) {
  if (!line.operands().empty()) line.fail("'doctor' takes no operands");
  std::vector<Finding> findings = {{"ferrule", concat(FERRULE_VERSION, ", module format ", module_format_version)}};
  std::ranges::copy(examine_compiler(), std::back_inserter(findings));
  findings.push_back({"driver", driver_status()});
  for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
    const DeviceProperties gpu = gpu_properties(ordinal);
    findings.push_back({concat("cuda:", ordinal), concat(gpu.name, ", ", describe(gpu, "multiprocessor"))});
  }
  try {
    findings.push_back({"cpu", describe(Device::at(on_host).properties(), "core")});
  } catch (const Error& error) {
    findings.push_back({"cpu", "missing: " + error.diagnostics().front().headline, gpu_count() == 0});
  }
  for (const Finding& finding : findings)
    std::cout << std::left << std::setw(12) << finding.subject << finding.text << '\n';
  if (const auto fatal = std::ranges::find_if(findings, &Finding::is_fatal); fatal != findings.end())
    throw EnvironmentError(concat("this installation cannot work without its ", quote(fatal->subject)));
}

} // namespace

Command doctor_command() {
  return {"doctor",
          "show which tools and devices were found",
          "",
          "Lists the toolkit, Python packages and devices that Ferrule would use, and what to do about those that are\n"
          "missing. CUDA_HOME chooses the toolkit, and FERRULE_PYTHON the interpreter.",
          {},
          run_doctor};
}

} // namespace ferrule::cli
