/* A plugin exports its entry point alone: other libraries in the process may hold another LLVM. */
{
  global:
    plait_device_plugin;
  local:
    *;
};
