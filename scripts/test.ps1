# Installs what the tests need and runs them. Arguments go to pytest. Without Node.js, Azurite's tests are skipped.
. "$PSScriptRoot/setup.ps1"
Invoke-Checked uv pip install --quiet --editable . --group dev
if ((Get-Command npm -ErrorAction SilentlyContinue) -and -not (Test-Path .tools/node_modules/axe-core)) {
    Invoke-Checked npm install --prefix .tools --no-package-lock --no-audit --no-fund --loglevel error azurite@3.35.0 axe-core@4.14.1
}
Invoke-Checked pytest --numprocesses 3 --dist worksteal @args
